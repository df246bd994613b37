"""Save disk space with hard links, and cope with a full disk."""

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
    """Whether under 16 MiB is free. Libraries' own errors for a full disk are hard to tell."""
    return folder.exists() and shutil.disk_usage(folder).free < _FULL_BYTES


def hold_reserve(folder: Path) -> None:
    """Reserve 4 MiB in a file, so that a run can still be closed and pruned on a full disk."""
    if not (folder / _RESERVE).exists():
        (folder / _RESERVE).write_bytes(bytes(_RESERVE_BYTES))


def release_reserve(folder: Path) -> None:
    """Free the space that `hold_reserve` took."""
    (folder / _RESERVE).unlink(missing_ok=True)


def link_tree(source: Path, target: Path) -> None:
    """Copy a folder into `target`, with hard links where possible."""
    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)
