"""Do a plan's jobs, and record in MLflow how each ends."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from os2e.environment import in_task_process
from os2e.errors import UserError
from os2e.outages import patience
from os2e.planning.jobs import Job
from os2e.planning.stage import Stage, Workspace, save_output
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.heartbeats import beating
from os2e.tracking.store import Store, connect

ENCODED = "encoded.json"
"""Among a job's files, the digests of the items that it put through a backbone, if any."""

watch_job: ContextVar[Callable[[Job], AbstractContextManager[object]]] = ContextVar(
    "watch_job", default=nullcontext
)
"""Entered around each job, by whoever shows progress."""


def run_job(pipeline_run_id: str, job: Job) -> None:
    """Do a job, unless an earlier attempt at its task has finished it."""
    with patience():
        store = connect()
    with closed_on_error(store, pipeline_run_id, job.run_id), patience(), watch_job.get()(job):
        if (status := store.status(job.run_id)) in ("FAILED", "KILLED"):
            store.set_status(pipeline_run_id, "RUNNING")
        if status != "FINISHED":
            with beating(store, job.run_id) if in_task_process() else nullcontext():
                _run(store, pipeline_run_id, job)


@contextmanager
def closed_on_error(store: Store, *run_ids: str) -> Iterator[None]:
    """Mark these runs FAILED or KILLED if the block raises. A pod may have a second for it."""
    try:
        yield
    except BaseException as error:
        with suppress(Exception):  # the first error is the one to tell
            for run_id in run_ids:
                store.set_status(run_id, ending(error))
        raise


def ending(error: BaseException) -> str:
    """MLflow's status for a run that this ended."""
    return "FAILED" if isinstance(error, Exception) else "KILLED"


def _run(store: Store, pipeline_run_id: str, job: Job) -> None:
    started = time.monotonic()
    store.set_status(job.run_id, "RUNNING")
    _check_code(stage := job.build(), job)
    params = {key: json.dumps(value, ensure_ascii=False) for key, value in job.config.items()}
    inputs = {f"input/{role}": id_ for role, id_ in (job.inputs | job.unkeyed).items()}
    store.log_params(job.run_id, params | inputs)
    artifacts = Artifacts(store, job.run_id)
    workspace = Workspace(pipeline_run_id, job.run_id, artifacts.writable(), job.shard)
    parts = [stages.outputs(store, part) for part in job.parts]
    save_output(output := stage.joined(parts) if parts else stage.run(workspace), workspace.output)
    metrics = stage.metrics(output)
    if workspace.encoded:
        (workspace.output / ENCODED).write_text(json.dumps(sorted(workspace.encoded)))
        metrics["items_encoded"] = len(workspace.encoded)
    _check_code(stage, job)
    artifacts.seal()
    metrics["seconds"] = time.monotonic() - started
    store.log_metrics(job.run_id, [(name, 0, value) for name, value in metrics.items()])
    store.set_status(job.run_id, "FINISHED")


def _check_code(stage: Stage[Any], job: Job) -> None:
    if stage.code_digest() != job.code:
        raise UserError(
            "os2e or its libraries changed after this run was planned, or differ between its "
            "images; start the run again"
        )
