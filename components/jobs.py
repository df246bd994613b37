"""A *job* is one stage applied to one branch, such as "finetune/scenes/knowledge"."""

import importlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from os2e.components.keys import code_digest
from os2e.errors import UserError
from os2e.records import Record
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import Store, connect

PLAN = "plan.json"
R = TypeVar("R", bound=Record)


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

    @property
    def stage(self) -> str:
        return self.name.partition("/")[0]


class Plan(Record):
    run_id: str
    jobs: list[Job]
    notes: list[str]

    def job(self, name: str) -> Job:
        return next(job for job in self.jobs if job.name == name)


class Workspace:
    """All that a stage may see: what is in its key, and a folder for its outputs."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store, self._job = store, job
        self.artifacts = Artifacts(store, job.run_id)
        self.output = self.artifacts.writable()

    def config(self, kind: type[R]) -> R:
        return kind.model_validate(self._job.config)

    def input(self, role: str) -> Path:
        return stages.outputs(self._store, self._job.inputs[role])

    def inputs(self, group: str) -> dict[str, Path]:
        """The inputs whose roles are "GROUP/NAME", by name."""
        roles = (role.partition("/") for role in self._job.inputs)
        return {
            name: self.input(f"{group}/{name}")
            for start, _, name in roles
            if start == group and name
        }


watch_job: ContextVar[Callable[[Job], AbstractContextManager[object]]] = ContextVar(
    "watch_job", default=nullcontext
)
"""Entered around each job, by whoever shows progress."""


def load_plan(run_id: str) -> Plan:
    return Plan.load(Artifacts(connect(), run_id).fetch(PLAN))


def tasks_left(run_id: str, stage: str) -> list[str]:
    """The items of a stage's loop: "PIPELINE_RUN_ID TASK"."""
    jobs = [job for job in load_plan(run_id).jobs if job.stage == stage and not job.reused]
    return list(dict.fromkeys(f"{run_id} {job.task}" for job in jobs))


def run_jobs(item: str) -> None:
    """Do the unfinished jobs of one loop item."""
    run_id, task = item.split()
    for job in load_plan(run_id).jobs:
        if job.task == task and not job.reused:
            with watch_job.get()(job):
                _run(connect(), job)


def _run(store: Store, job: Job) -> None:
    store.set_status(job.run_id, "RUNNING")
    params = {key: json.dumps(value, ensure_ascii=False) for key, value in job.config.items()}
    store.log_params(
        job.run_id, params | {f"input/{role}": id_ for role, id_ in job.inputs.items()}
    )
    try:
        workspace = Workspace(store, job)
        importlib.import_module(f"os2e.components.{job.stage.replace('-', '_')}").work(workspace)
        if code_digest(job.stage) != job.code:
            raise UserError("os2e's code changed after this run was planned; start the run again")
        workspace.artifacts.seal()
    except Exception:
        store.set_status(job.run_id, "FAILED")
        raise
    store.set_status(job.run_id, "FINISHED")
