"""Do a plan's jobs, and record in MLflow how each ends."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from os2e.errors import UserError
from os2e.outages import patience
from os2e.planning.jobs import Job, load_plan
from os2e.planning.stage import Stage, Workspace, save_output
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import Store, connect

ENCODED = "encoded.json"
"""Among a job's files, the digests of the items that it put through a backbone, if any."""

watch_job: ContextVar[Callable[[Job], AbstractContextManager[object]]] = ContextVar(
    "watch_job", default=nullcontext
)
"""Entered around each job, by whoever shows progress."""


def run_tasks(run_id: str, tasks: str, loop: str = "") -> list[str]:
    """Do the unfinished jobs of some tasks, whose names are separated by spaces.

    Returns the tasks that the component `loop` has to do, each as "RUN_ID TASK". KFP may call this
    again after a failure.
    """
    with patience():
        store, left = connect(), [job for job in load_plan(run_id).jobs if not job.reused]
    for job in (job for job in left if job.task in tasks.split()):
        try:
            with patience(), watch_job.get()(job):
                if (status := store.status(job.run_id)) in ("FAILED", "KILLED"):
                    store.set_status(run_id, "RUNNING")
                if status != "FINISHED":
                    _run(store, run_id, job)
        except BaseException as error:
            with suppress(Exception):  # the first error is the one to tell
                for stopped in (job.run_id, run_id):
                    store.set_status(stopped, ending(error))
            raise
    looped = (job for job in left if job.component == loop and not job.parts)
    return list(dict.fromkeys(f"{run_id} {job.task}" for job in looped))


def ending(error: BaseException) -> str:
    """MLflow's status for a run that this ended."""
    return "FAILED" if isinstance(error, Exception) else "KILLED"


def _run(store: Store, pipeline_run_id: str, job: Job) -> None:
    _check_code(stage := job.build(), job)
    store.set_status(job.run_id, "RUNNING")
    params = {key: json.dumps(value, ensure_ascii=False) for key, value in job.config.items()}
    inputs = {f"input/{role}": id_ for role, id_ in (job.inputs | job.unkeyed).items()}
    store.log_params(job.run_id, params | inputs)
    artifacts = Artifacts(store, job.run_id)
    workspace = Workspace(pipeline_run_id, job.run_id, artifacts.writable(), job.shard)
    parts = [stages.outputs(store, part) for part in job.parts]
    save_output(stage.joined(parts) if parts else stage.run(workspace), workspace.output)
    if workspace.encoded:
        (workspace.output / ENCODED).write_text(json.dumps(sorted(workspace.encoded)))
    _check_code(stage, job)
    artifacts.seal()
    store.set_status(job.run_id, "FINISHED")


def _check_code(stage: Stage[Any], job: Job) -> None:
    if stage.code_digest() != job.code:
        raise UserError(
            "os2e or its libraries changed after this run was planned, or differ between its "
            "images; start the run again"
        )
