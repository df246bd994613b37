"""Where os2e keeps its runs and caches."""

import os
from pathlib import Path

from os2e.errors import UserError

FOLDER_NAME = ".os2e"


def home() -> Path:
    """`OS2E_HOME`, or `./.os2e`. It may not exist yet."""
    return Path(os.environ.get("OS2E_HOME") or FOLDER_NAME).expanduser().resolve()


def check_home_outside(data: str) -> None:
    """Raise UserError if os2e's home folder lies inside the user's data folder."""
    if Path(data).is_dir() and home().is_relative_to(Path(data).resolve()):
        raise UserError(
            f"os2e would keep its files in {home()}, inside your data; "
            "start it from another folder, or set OS2E_HOME"
        )
