"""os2e turns a folder of labelled photos into an event recogniser."""

import importlib
import os
from types import ModuleType

from os2e.api import embed, load, train

__all__ = ["embed", "load", "train"]

# These libraries report usage unless told otherwise before they are imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> ModuleType:
    """`os2e.concepts` and `os2e.relevance` load on first use, to keep `import os2e` instant."""
    if name in ("concepts", "relevance"):
        return importlib.import_module(f"os2e.{name}")
    raise AttributeError(f"module 'os2e' has no attribute {name!r}")
