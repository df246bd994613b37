"""A pipeline run's owner: a KFP run, or a local process that holds a lock while it lives."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from os2e.environment import KFP_RUN_ID, in_task_process
from os2e.tracking.store import Store

LOCAL = "process-"


def this_owner(store: Store) -> str:
    """The id that marks this process's runs: its KFP run's, or the name of its lock file."""
    if in_task_process():
        return os.environ.get(KFP_RUN_ID, "kfp")
    return Path(_held(_locks(store)).lock_file).name


def dead_owners(store: Store) -> Iterator[str]:
    """Yield, once each, the ids of local owners that have exited or been killed."""
    for path in _locks(store).glob(f"{LOCAL}*"):
        try:
            with FileLock(path, timeout=0):
                yield path.name
                path.unlink(missing_ok=True)
        except Timeout:
            continue


@cache
def _held(folder: Path) -> BaseFileLock:
    (lock := FileLock(folder / f"{LOCAL}{uuid.uuid4().hex}")).acquire()
    return lock


def _locks(store: Store) -> Path:
    server = "" if store.is_own else store.uri  # its own moves with the home
    experiment = hashlib.sha256(f"{server} {store.runs_experiment}".encode()).hexdigest()[:16]
    return store.folder / "running" / experiment
