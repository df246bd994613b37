"""Where os2e keeps its runs and caches."""

import os
from pathlib import Path

FOLDER_NAME = ".os2e"


def home() -> Path:
    """`OS2E_HOME`, or `./.os2e`. It may not exist yet."""
    return Path(os.environ.get("OS2E_HOME") or FOLDER_NAME).expanduser().resolve()
