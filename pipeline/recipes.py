"""What `os2e run` and `os2e detect` each define, and what their planning has in common."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from os2e.backbones.files import source_digests, source_traits
from os2e.backbones.settings import SourceSettings
from os2e.components.source import BuildSource, Pretrained
from os2e.data.dataset import Dataset
from os2e.keys import digest
from os2e.planning.jobs import Job
from os2e.planning.parent import ParentRun
from os2e.planning.planner import Planner
from os2e.planning.stage import Stage
from os2e.settings.layers import Schema


@dataclass(frozen=True)
class RunInputs:
    """A run's items and weights: found now, or kept from the run that a rerun starts from."""

    parts: dict[str, Dataset]
    """"train", any "test", and any "auxiliary/STREAM", with their items' digests."""
    networks: dict[str, Pretrained]
    """By stream."""
    notes: list[str]
    feature_files: dict[str, dict[str, str]] = field(default_factory=dict)
    """By part, the digests of the user's own feature files."""


@dataclass(frozen=True)
class Recipe:
    """One kind of run. Its plan, its DAG and the stages' names on the command line follow."""

    name: str
    schema: Schema
    stages: tuple[type[Stage[Any]], ...]
    """In an order in which they can be done."""
    find_inputs: Callable[[str, Any, ParentRun | None], RunInputs]
    """Lists and checks DATA, given the settings."""
    plan_jobs: Callable[[Planner, Any, RunInputs], None]
    loop_tasks: Callable[[Any, int], dict[str, float]]
    """The most branches that each loop can have, given the settings and the shards."""

    @property
    def stage_names(self) -> list[str]:
        """In order."""
        return [stage.name for stage in self.stages]

    @property
    def components(self) -> dict[str, list[type[Stage[Any]]]]:
        """The stages of each KFP component, in order."""
        names = dict.fromkeys(stage.component for stage in self.stages)
        return {name: [each for each in self.stages if each.component == name] for name in names}

    def options_of(self, component: str) -> list[str]:
        """The names under which a cluster's options reach a component: its own, and its stages'."""
        stages = (stage.name for stage in self.components.get(component, []))
        last = ["finish"] if component == self.stages[-1].component else []
        return [component, *(name for name in stages if name not in self.components), *last]

    def placed(self, jobs: Iterable[Job]) -> list[Job]:
        """In running order, with each loop's shards joined by the component that follows it."""
        after = dict(pairwise(self.components))
        return [
            job.model_copy(update={"component": after[job.component]}) if job.parts else job
            for job in sorted(jobs, key=lambda job: self.stage_names.index(job.stage))
        ]


def find_networks(
    sources: Mapping[str, SourceSettings], parent: ParentRun | None
) -> dict[str, Pretrained]:
    """Each stream's pretrained network, downloaded if need be."""

    def found(name: str, source: SourceSettings) -> Pretrained:
        if parent and (job := parent.kept(f"source/{name}")):
            kept = BuildSource.model_validate(job.config).network
            if kept.settings == source:
                return kept
        return Pretrained(
            settings=source, files=source_digests(source), traits=source_traits(source)
        )

    return {name: found(name, source) for name, source in sources.items()}


def content_digest(dataset: Dataset) -> str:
    """Covers what the items hold, and not their labels, paths, splits or order."""
    return digest(sorted(set(dataset.digests())))


def listing_digest(dataset: Dataset) -> str:
    """Covers all that was listed, but not where its folder lies."""
    placeless: Iterable[object] = (
        replace(item, location=None, etag=None) for item in dataset.items
    )
    return digest([list(map(repr, placeless)), list(map(repr, dataset.rejected))])
