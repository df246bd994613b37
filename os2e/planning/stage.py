"""How a stage is declared: one class with its settings, its typed inputs, and its work."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

from os2e.data.dataset import Dataset
from os2e.features.filling import References, StoredFeatures, Writer
from os2e.features.store import RUN
from os2e.keys import stage_code_digest
from os2e.planning.listings import load_listing
from os2e.planning.shards import Shard
from os2e.records import Record
from os2e.tracking import stages
from os2e.tracking.checkpoints import kept_checkpoints
from os2e.tracking.store import connect

T = TypeVar("T")


class Input(Record, Generic[T]):
    """The output of an upstream job, which is a `T`."""

    run_id: str

    @property
    def folder(self) -> Path:
        """That job's files, checked against their seal."""
        return stages.outputs(connect(), self.run_id)

    def read(self) -> T:
        """What that job returned."""
        (kind,) = self.__pydantic_generic_metadata__["args"] or [References]  # of a FeaturesInput
        return cast(T, load_output(kind, self.folder))


class FeaturesInput(Input[References]):
    """The way to some items' stored features. It is no part of the reader's key.

    Features are named by item, backbone and view, which the reader's other inputs settle. So a
    change to one stream, which redoes the job that fills the store, leaves the others alone.
    """


@dataclass
class Workspace:
    """What a job has besides its stage's fields."""

    pipeline_run_id: str
    run_id: str
    output: Path
    """The folder for its files."""
    shard: Shard
    encoded: set[str] = field(default_factory=set)
    """The digests of the items that it has put through a backbone's frozen part."""

    def listing(self, part: str) -> Dataset:
        """The items that the plan listed as this part. The stage must hold a digest of them."""
        return load_listing(self.pipeline_run_id, part)

    def writer(self) -> Writer:
        """Adds to the feature store."""
        return Writer(connect().features, RUN, self.encoded)

    def features(self, references: Input[References]) -> StoredFeatures:
        """Reads from the feature store."""
        return StoredFeatures(connect().features, references.read(), self.encoded)

    def checkpoints(self) -> AbstractContextManager[Path]:
        """A folder that the next attempt at this job starts with."""
        return kept_checkpoints(connect(), self.run_id)


class Stage(Record, Generic[T]):
    """A pure function from its fields, which are settings and `Input`s, to a `T`.

    Heavy imports belong inside `run`, so that planning does not load torch.
    """

    name: ClassVar[str]
    """As `rerun --stage` takes it."""
    component: ClassVar[str]
    """The KFP component whose pods run it. A pod is costly, so several stages may share one."""
    fans_out: ClassVar[bool] = False
    """Whether that component is a loop, with a pod for each branch or shard."""
    gpu: ClassVar[bool] = False
    """Whether those pods get a GPU."""
    decided_by: ClassVar[tuple[str, ...]] = ()
    """Modules that decide its result though it does not import them, by way of stored features."""

    @classmethod
    def code_digest(cls) -> str:
        """Covers all the code and libraries that decide its result."""
        return stage_code_digest(cls.__module__, *cls.decided_by)

    def __reduce__(self) -> tuple[Any, ...]:
        """DDP's ranks get it by pickle, which cannot name a class such as `Input[Study]`."""
        return self.model_validate, (self.model_dump(),)

    @abstractmethod
    def run(self, job: Workspace) -> T:
        """Return a record, an object with `save(folder)`, or `job.output` with files in it."""

    def joined(self, parts: Sequence[Path]) -> T:
        """The whole output, from the output folders of its shards, if the stage can be sharded."""
        raise NotImplementedError

    def metrics(self, output: T) -> dict[str, float]:
        """Figures of its output, for the job's run in MLflow and its task in KFP."""
        return {}

    def inputs(self) -> Iterator[tuple[str, Input[Any]]]:
        """Each input under its role: "FIELD", or "FIELD/KEY" in a dictionary."""
        for name, value in self:
            inner = value.items() if isinstance(value, dict) else [("", value)]
            yield from ((f"{name}/{k}".rstrip("/"), v) for k, v in inner if isinstance(v, Input))


def save_output(output: Any, folder: Path) -> None:
    """Store what `Stage.run` returned."""
    if not isinstance(output, Path):
        output.save(_place(type(output), folder))


def load_output(kind: Any, folder: Path) -> Any:
    """Read what `save_output` stored."""
    return kind.load(_place(kind, folder)) if hasattr(kind, "load") else folder


def _place(kind: type, folder: Path) -> Path:
    return folder / f"{kind.__name__.lower()}.json" if issubclass(kind, Record) else folder
