"""A *job* is one stage applied to one branch, such as "finetune/scenes/knowledge"."""

import importlib
from typing import Any

from os2e.errors import DamagedError, UserError
from os2e.migrations import upgraded_plan
from os2e.planning.shards import Shard
from os2e.planning.stage import Stage
from os2e.records import Record, read_versioned
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.runs import PLAN
from os2e.tracking.store import connect

COMPONENTS = "os2e.components"


class Job(Record):
    """One entry of a plan: what to compute, from what, and the MLflow run that holds the result."""

    name: str
    declaration: str = ""
    """The stage's class within `os2e.components`, such as "select.Select"."""
    component: str = ""
    """The KFP component that does it."""
    task: str
    """In a loop, jobs that share this run in one pod."""
    config: dict[str, Any]
    """The stage's fields, but for its inputs."""
    code: str
    inputs: dict[str, str]
    """The upstream stage runs' ids, by the role that they play."""
    unkeyed: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    """The same for the inputs that are no part of its key."""
    run_id: str
    reused: bool
    shard: Shard = Shard()
    parts: tuple[str, ...] = ()
    """The runs of this job's shards, if it only joins their outputs."""

    @property
    def stage(self) -> str:
        """The name of its stage."""
        return self.name.partition("/")[0]

    def build(self) -> Stage[Any]:
        """Its stage, with the fields that it was planned with."""
        fields = dict(self.config)
        for role, run_id in (self.inputs | self.unkeyed).items():
            name, _, key = role.partition("/")
            upstream = {"run_id": run_id}
            fields[name] = fields.get(name, {}) | {key: upstream} if key else upstream
        module, _, name = self.declaration.rpartition(".")
        kind = getattr(importlib.import_module(f"{COMPONENTS}.{module}"), name)
        stage: Stage[Any] = kind.model_validate(fields)
        return stage


class Plan(Record):
    """A pipeline run's jobs, in an order in which they can be done."""

    format_version: int = 2
    run_id: str
    data: str
    """As the pipeline's parameter."""
    preset: str
    jobs: list[Job]
    notes: list[str]

    def job(self, name: str) -> Job:
        """The job of this name."""
        return next(job for job in self.jobs if job.name == name)


def load_plan(run_id: str) -> Plan:
    """The plan of a pipeline run."""
    path = Artifacts(connect(), run_id).fetch(PLAN)
    try:
        return read_versioned(Plan, path, upgraded_plan)
    except (FileNotFoundError, UserError) as error:
        raise DamagedError(path) from error


def stage_runs_of(run_id: str) -> list[str] | None:
    """What a pipeline run needs; shards are not, once joined. None if it has no plan."""
    try:
        jobs = load_plan(run_id).jobs
    except DamagedError:
        return None
    joined = connect().status(run_id) == "FINISHED"
    return [job.run_id for job in jobs if not (joined and job.shard.total > 1)]
