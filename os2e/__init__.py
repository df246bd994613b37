"""os2e turns a folder of labelled photos into an event recogniser."""

import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os2e.inference.predictor import Predictor

__all__ = ["load"]

# These libraries report usage unless told otherwise before they are imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def load(model: str | os.PathLike[str], *, device: str = "auto") -> "Predictor":
    """Open a trained recogniser or detector.

    `model` is a bundle folder, a run (its id, a unique prefix or "latest") or a `models:/` URI.
    `device` is "auto", "cpu", "cuda" or "mps".
    """
    from os2e.inference.predictor import is_detector

    folder = Path(model)
    if not folder.is_dir():
        from os2e.tracking.models import find_bundle

        folder = find_bundle(str(model))
    if is_detector(folder):
        from os2e.detection.detector import open_detector

        return open_detector(folder, device)

    from os2e.inference.recogniser import Recogniser

    return Recogniser(folder, device=device)


def __getattr__(name: str) -> ModuleType:
    """`os2e.concepts` and `os2e.relevance` load on first use, to keep `import os2e` instant."""
    if name in ("concepts", "relevance"):
        return importlib.import_module(f"os2e.{name}")
    raise AttributeError(f"module 'os2e' has no attribute {name!r}")
