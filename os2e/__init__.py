"""os2e turns a folder of labelled photos into an event recogniser."""

import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os2e.inference.recogniser import Recogniser

__all__ = ["load"]

# These libraries report usage unless told otherwise before they are imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def load(model: str | os.PathLike[str], *, device: str = "auto") -> "Recogniser":
    """Open a trained recogniser.

    `model` is a bundle folder, a run (its id, a unique prefix or "latest") or a `models:/` URI.
    `device` is "auto", "cpu", "cuda" or "mps".
    """
    folder = Path(model)
    if not folder.is_dir():
        from os2e.tracking.models import find_bundle

        folder = find_bundle(str(model))

    from os2e.inference.recogniser import Recogniser

    return Recogniser(folder, device=device)


def __getattr__(name: str) -> ModuleType:
    """`os2e.concepts` loads on first use, so that `import os2e` stays instant."""
    if name == "concepts":
        return importlib.import_module("os2e.concepts")
    raise AttributeError(f"module 'os2e' has no attribute {name!r}")
