"""Tell from MLflow alone that a KFP run has ended.

Nothing of ours runs when a pod is killed for memory, or a run is terminated between two pods. So a
job in a pod stamps its stage run every minute, and silence is taken for the end. A mistake costs
little: the next job to start opens its run again.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from os2e.errors import UserError
from os2e.tracking.owners import LOCAL
from os2e.tracking.store import Store
from os2e.tracking.tags import HEARTBEAT, OPENED_BY, OWNER, PIPELINE_RUNS, STAGE_RUNS

_BEAT_SECONDS = 60
_SILENT_SECONDS = 15 * 60
"""Longer than a job waits for a server."""
_QUEUED_SECONDS = 24 * 3600
"""Between two jobs, a pod may be waiting for a GPU."""
_OPEN = " and ".join(f"attributes.status != '{end}'" for end in ("FINISHED", "FAILED", "KILLED"))


@contextmanager
def beating(store: Store, stage_run_id: str) -> Iterator[None]:
    """Stamp a stage run with the time, now and then, while the block runs."""
    done = threading.Event()

    def stamp() -> None:
        store.client.set_tag(stage_run_id, HEARTBEAT, str(int(time.time())))

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(UserError):  # the job itself will tell of a server that stays away
                stamp()

    stamp()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def silent_owners(store: Store) -> Iterator[str]:
    """The ids of the KFP runs that have left something open, and show no sign of life."""
    open_stages = store.search(store.stages_experiment, f"{STAGE_RUNS} and {_OPEN}")
    unsettled = {run.data.tags[OPENED_BY] for run in open_stages}
    by_owner = defaultdict(list)
    for run in store.search(store.runs_experiment, f"{PIPELINE_RUNS} and status != 'FINISHED'"):
        owner = run.data.tags.get(OWNER, LOCAL)
        is_open = run.info.status == "RUNNING" or run.info.run_id in unsettled
        if is_open and not owner.startswith(LOCAL):
            by_owner[owner].append(run)
    return (owner for owner, runs in by_owner.items() if _deadline(store, runs) < time.time())


def _deadline(store: Store, runs: list[Any]) -> float:
    """When one KFP run's pipeline runs must next be heard of."""
    queries = (f"tags.`{OPENED_BY}` = '{run.info.run_id}'" for run in runs)
    jobs = [job for query in queries for job in store.search(store.stages_experiment, query)]
    at_work = [job.data.tags for job in jobs if job.info.status == "RUNNING"]
    if beats := [int(tags[HEARTBEAT]) for tags in at_work if HEARTBEAT in tags]:
        return max(beats) + _SILENT_SECONDS
    last: float = max(run.info.end_time or run.info.start_time for run in runs + jobs) / 1000
    is_queued = any(run.info.status == "RUNNING" for run in runs)
    return last + (_QUEUED_SECONDS if is_queued else _SILENT_SECONDS)
