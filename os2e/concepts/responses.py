"""How strongly each photo shows each of a stream's concepts (section 3.1)."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from os2e.arrays import Array, FloatArray

_FILE = "responses.npz"


class Responses(NamedTuple):
    """Some photos' responses. They are found by content, so they outlive labels and splits."""

    digests: Array
    """As bytes: (photos,)."""
    values: FloatArray
    """The mean over all crops of each concept's probability: (photos, concepts)."""

    def of(self, digests: Sequence[str]) -> FloatArray:
        """Those photos' responses: (photos, concepts)."""
        rows = {digest.decode(): row for row, digest in enumerate(self.digests.tolist())}
        return self.values[[rows[digest] for digest in digests]]

    def save(self, folder: Path) -> None:
        """Write them into a folder."""
        np.savez(folder / _FILE, **self._asdict())

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote."""
        with np.load(folder / _FILE) as arrays:
            return cls(**arrays)
