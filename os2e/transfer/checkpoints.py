"""Save a fit's state now and then, so that a killed run loses little."""

import time
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from os2e.environment import positive_number

State = dict[str, Any]


class Checkpoint:
    """One checkpoint file, due every OS2E_CHECKPOINT_SECONDS (60 by default)."""

    def __init__(self, path: Path) -> None:
        self._path, self._saved = path, time.monotonic()
        self._interval = positive_number("OS2E_CHECKPOINT_SECONDS", 60.0)

    def load(self) -> State | None:
        """The saved state, or None if the file is missing or damaged."""
        try:
            with zipfile.ZipFile(self._path) as archive:  # torch does not check its checksums
                if archive.testzip():
                    return None
            return dict(torch.load(self._path, map_location="cpu", weights_only=True))
        except (OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
            return None

    def is_due(self) -> bool:
        """Whether the interval has passed since the last save."""
        return time.monotonic() - self._saved > self._interval

    def save(self, state: State) -> None:
        """Replace the file with `state`, atomically."""
        partial = self._path.with_suffix(".partial")
        torch.save(state, partial)
        partial.replace(self._path)
        self._saved = time.monotonic()
