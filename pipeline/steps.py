"""The work of one KFP task: do its jobs, and say what KFP is to show of them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from os2e.errors import UserError
from os2e.outages import UnreachableError, patience
from os2e.pipeline.finish import finish_run
from os2e.pipeline.pages import task_outputs
from os2e.planning.batches import Batch, RunJob
from os2e.planning.execution import closed_on_error, run_job
from os2e.tracking import runs
from os2e.tracking.store import connect

_LAST = "evaluate"


def run_step(planned: dict[str, Any], component: str, item: str, loop: str) -> dict[str, Any]:
    """Do a component's unfinished jobs, or one `item`'s. The result has the items of `loop`."""
    jobs = _do_jobs(batch := Batch(**planned), component, item)
    with patience():
        items = batch.items(loop) if loop else []
        return {**task_outputs(batch, component, jobs), "items": items}


def run_last_step(planned: dict[str, Any], report_path: str) -> dict[str, Any]:
    """`run_step` for the component that finishes the runs. It fails if any of them has."""
    jobs, headlines = _do_jobs(batch := Batch(**planned), _LAST, ""), {}

    def finish(run_id: str) -> None:
        with closed_on_error(connect(), run_id):
            headlines[run_id] = finish_run(run_id, report_path)

    for run_id in batch.run_ids:
        _on_its_own(batch, run_id, partial(finish, run_id))
    with patience():
        if failed := [run_id for run_id in batch.run_ids if run_id not in headlines]:
            raise UserError(
                f"{len(failed)} of the sweep's runs failed, and the others finished; in "
                f"{failed[0][:8]}, {runs.failure(connect(), failed[0])}"
            )
        return task_outputs(batch, _LAST, jobs, headlines)


def _do_jobs(batch: Batch, component: str, item: str) -> list[RunJob]:
    with patience():
        jobs = batch.jobs(component, item)
    for run_id, job in jobs:
        if not job.reused:
            _on_its_own(batch, run_id, partial(run_job, run_id, job))
    return jobs


def _on_its_own(batch: Batch, run_id: str, work: Callable[[], None]) -> None:
    """In a sweep, a value that fails, as by diverging, is left out so that the others go on."""
    if len(batch.run_ids) == 1:
        return work()
    with patience():
        if runs.failure(connect(), run_id):
            return None
    try:
        return work()
    except UnreachableError:
        raise
    except UserError as error:
        print(f"os2e: in the run {run_id[:8]}, {error}", file=sys.stderr)
        with patience():
            return runs.fail_run(connect(), run_id, str(error))
