"""A *job* is one stage applied to one branch, such as "finetune/scenes/knowledge"."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from os2e.data.shards import Shard
from os2e.errors import DamagedError
from os2e.records import R, Record
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.checkpoints import kept_checkpoints
from os2e.tracking.runs import PLAN
from os2e.tracking.store import Store, connect


class Job(Record):
    name: str
    task: str
    """Jobs that share this run in one task of the DAG."""
    config: dict[str, Any]
    code: str
    inputs: dict[str, str]
    """The upstream stage runs' ids, by the role that they play."""
    run_id: str
    reused: bool
    shard: Shard = Shard()
    parts: tuple[str, ...] = ()
    """The runs of this job's shards, if it only joins their outputs."""
    detects: bool = False
    """Whether it is of the detection pipeline."""

    @property
    def stage(self) -> str:
        return self.name.partition("/")[0]

    @property
    def loop(self) -> str:
        """The loop of the DAG that runs it."""
        return f"join-{self.stage}" if self.parts else self.stage


class Plan(Record):
    format_version: int = 1
    run_id: str
    data: str
    """As the pipeline's parameter."""
    preset: str
    jobs: list[Job]
    notes: list[str]

    def job(self, name: str) -> Job:
        return next(job for job in self.jobs if job.name == name)


def load_plan(run_id: str) -> Plan:
    path = Artifacts(connect(), run_id).fetch(PLAN)
    try:
        return Plan.load(path)
    except (FileNotFoundError, ValidationError) as error:
        raise DamagedError(path) from error


def stage_runs_of(run_id: str) -> list[str] | None:
    """What a pipeline run needs; shards are not, once joined. None if it has no plan."""
    try:
        jobs = load_plan(run_id).jobs
    except DamagedError:
        return None
    joined = connect().status(run_id) == "FINISHED"
    return [job.run_id for job in jobs if not (joined and job.shard.total > 1)]


class Workspace:
    """All that a stage may see: what is in its key, and a folder for its outputs."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store, self._job = store, job
        self.artifacts = Artifacts(store, job.run_id)
        self.output = self.artifacts.writable()
        self.shard = job.shard

    def config(self, kind: type[R]) -> R:
        return kind.model_validate(self._job.config)

    def input(self, role: str) -> Path:
        return stages.outputs(self._store, self._job.inputs[role])

    def inputs(self, group: str = "") -> dict[str, Path]:
        """The inputs whose roles are "GROUP/NAME", by name; with no group, all by role."""
        prefix = f"{group}/" if group else ""
        roles = (role for role in self._job.inputs if role.startswith(prefix))
        return {role.removeprefix(prefix): self.input(role) for role in roles}

    def checkpoints(self) -> AbstractContextManager[Path]:
        return kept_checkpoints(self._store, self._job.run_id)
