"""Do a plan's jobs, and record in MLflow how each ends."""

import importlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar

from os2e.components.jobs import Job, Workspace, load_plan
from os2e.components.keys import code_digest, module_of
from os2e.data.shards import join_shards
from os2e.errors import DamagedError, UserError
from os2e.outages import patience
from os2e.tracking import stages
from os2e.tracking.store import Store, connect

watch_job: ContextVar[Callable[[Job], AbstractContextManager[object]]] = ContextVar(
    "watch_job", default=nullcontext
)
"""Entered around each job, by whoever shows progress."""


@patience()
def tasks_left(run_id: str, loop: str) -> list[str]:
    """The items of a loop: "PIPELINE_RUN_ID TASK"."""
    jobs = [job for job in load_plan(run_id).jobs if job.loop == loop and not job.reused]
    return list(dict.fromkeys(f"{run_id} {job.task}" for job in jobs))


def run_jobs(item: str) -> None:
    """Do the unfinished jobs of one loop item. KFP may call this again after a failure."""
    run_id, task = item.split()
    with patience():
        store, plan = connect(), load_plan(run_id)
    for job in (job for job in plan.jobs if job.task == task and not job.reused):
        try:
            with patience(), watch_job.get()(job):
                if (status := store.status(job.run_id)) in ("FAILED", "KILLED"):
                    store.set_status(run_id, "RUNNING")
                if status != "FINISHED":
                    _run(store, job)
        except BaseException as error:
            with suppress(Exception):  # the first error is the one to tell
                if isinstance(error, DamagedError) and error.path.parent.parent == store.cache:
                    store.set_status(error.path.parent.name, "FAILED")  # a shelf read in place
                for stopped in (job.run_id, run_id):
                    store.set_status(stopped, ending(error))
            raise


def ending(error: BaseException) -> str:
    """MLflow's status for a run that this ended."""
    return "FAILED" if isinstance(error, Exception) else "KILLED"


def _run(store: Store, job: Job) -> None:
    _check_code(job)
    store.set_status(job.run_id, "RUNNING")
    params = {key: json.dumps(value, ensure_ascii=False) for key, value in job.config.items()}
    store.log_params(
        job.run_id, params | {f"input/{role}": id_ for role, id_ in job.inputs.items()}
    )
    workspace = Workspace(store, job)
    if job.parts:
        parts = [stages.outputs(store, part, whole_shelves=True) for part in job.parts]
        join_shards(parts, workspace.output)
    else:
        importlib.import_module(module_of(job.stage, detects=job.detects)).work(workspace)
    _check_code(job)
    workspace.artifacts.seal()
    store.set_status(job.run_id, "FINISHED")


def _check_code(job: Job) -> None:
    if code_digest(job.stage, detects=job.detects) != job.code:
        raise UserError(
            "os2e or its libraries changed after this run was planned, or differ between its "
            "images; start the run again"
        )
