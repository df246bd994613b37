"""Share large files between folders without copying them."""

import os
import shutil
from pathlib import Path


def link(source: str | Path, target: str | Path) -> None:
    """A hard link, or a copy across file systems. Neither name may be written to afterwards."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)
