"""Keep a job's checkpoints where the next attempt at that job finds them."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from os2e.errors import UserError
from os2e.files.disk import link
from os2e.files.remote import Remote
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import Store

FOLDER = "checkpoints"


@contextmanager
def kept_checkpoints(store: Store, run_id: str) -> Iterator[Path]:
    """A job's checkpoint folder, filled from its last unfinished attempt; removed on success."""
    own = Artifacts(store, run_id)
    (folder := own.writable() / FOLDER).mkdir(exist_ok=True)
    attempts = (Artifacts(store, other) for other in stages.unfinished_alike(store, run_id))
    for attempt in attempts:
        for name in _names(attempt):
            if not (own.folder / name).exists():
                with suppress(FileNotFoundError):  # that attempt is alive, and has just finished
                    link(attempt.fetch(name), own.folder / name)
    with _mirrored(folder, own.remote):
        yield folder
    if own.remote:
        for name in _names(own):
            own.remote.delete(name)
    shutil.rmtree(folder)


def _names(artifacts: Artifacts) -> list[str]:
    if artifacts.remote:
        return [name for name in artifacts.remote.stamps() if name.startswith(f"{FOLDER}/")]
    return [f"{FOLDER}/{file.name}" for file in (artifacts.folder / FOLDER).glob("*.pt")]


@contextmanager
def _mirrored(folder: Path, remote: Remote | None) -> Iterator[None]:
    """Upload checkpoints on a thread, so that training waits for no server."""
    done, sent = threading.Event(), set()

    def mirror() -> None:
        while remote and not done.wait(1):
            with suppress(UserError, OSError):  # tried again in a second
                for file in folder.glob("*.pt"):
                    if (version := (file, file.stat().st_mtime_ns)) not in sent:
                        remote.upload(file, f"{FOLDER}/{file.name}")
                        sent.add(version)

    (thread := threading.Thread(target=mirror, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
    thread.join()
