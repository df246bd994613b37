"""Write a new folder for the user so that it appears whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from os2e.errors import UserError
from os2e.home import FOLDER_NAME

_SCRATCH, _LOCK = f"{FOLDER_NAME}-writing-", "lock"


def check_empty(folder: Path) -> None:
    """Raise UserError if `folder` holds anything but os2e's own home and scratch folders."""
    held = folder.iterdir() if folder.is_dir() else ()
    if folder.is_file() or any(not path.name.startswith(FOLDER_NAME) for path in held):
        raise UserError(f"{folder} is not empty; name a new folder")


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """An empty folder, whose content becomes `folder`'s when the block ends without an error.

    A `folder` that exists is filled, not replaced: it may be a mount, or a shell's own.
    """
    from filelock import FileLock

    check_empty(folder)
    folder = folder.resolve()
    for place in (folder, folder.parent):
        _remove_stale_scratch(place)
    existed = folder.exists()
    scratch = (folder if existed else folder.parent) / f"{_SCRATCH}{uuid.uuid4().hex[:8]}"
    try:
        with FileLock(scratch / _LOCK):
            (staged := scratch / "folder").mkdir()
            yield staged
            for source in list(staged.iterdir()) if existed else [staged]:
                source.rename(folder / source.name if existed else folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_stale_scratch(place: Path) -> None:
    """Remove the scratch folders of commands that were killed. A live one holds its lock."""
    from filelock import FileLock

    for scratch in place.glob(f"{_SCRATCH}*"):
        with suppress(OSError), FileLock(scratch / _LOCK, timeout=0):
            shutil.rmtree(scratch)
