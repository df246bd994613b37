"""Spare the disk: share large files between folders, and tell when it is full."""

import os
import shutil
from pathlib import Path

_FULL_BYTES = 2**24
_RESERVE, _RESERVE_BYTES = "reserve", 2**22


def link(source: str | Path, target: str | Path) -> None:
    """A hard link, or a copy across file systems. Neither name may be written to afterwards."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def is_full(folder: Path) -> bool:
    """Each library reports a full disk in a way of its own, and few of them plainly."""
    return folder.exists() and shutil.disk_usage(folder).free < _FULL_BYTES


def hold_reserve(folder: Path) -> None:
    """Take up a little room, so that a full disk still lets a run be closed, and pruned."""
    if not (folder / _RESERVE).exists():
        (folder / _RESERVE).write_bytes(bytes(_RESERVE_BYTES))


def release_reserve(folder: Path) -> None:
    (folder / _RESERVE).unlink(missing_ok=True)


def link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)
