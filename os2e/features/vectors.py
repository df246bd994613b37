"""The user's own features, as tables of the store."""

from collections.abc import Iterator, Sequence

import numpy as np

from os2e.data.dataset import Item
from os2e.data.vectors import feature_name, read_vectors
from os2e.errors import UserError
from os2e.features.filling import Features
from os2e.files.digests import file_digests
from os2e.keys import digest, feature_code_digest


class VectorExtractor:
    """Joins one feature file to the items with these `ids`. An item that it lacks has no moment."""

    def __init__(self, file: str, file_digest: str, ids: Sequence[str]) -> None:
        self._file, self._digest, self._ids = file, file_digest, ids
        # Ids are matched loosely where that leaves no doubt, which depends on the other ids.
        key = digest([feature_code_digest(__name__), file_digest, ids])
        self.keys = {feature_name(file): key}

    def extract(self, items: Sequence[Item], names: frozenset[str]) -> Iterator[Features | str]:
        """Each item's row of the file: (1, values), or (0, values) if there is none."""
        vectors = read_vectors(self._file)
        if file_digests([self._file])[self._file] != self._digest:
            raise UserError(f"{self._file} changed after it was listed; start a new run")
        rows = dict(zip(self._ids, vectors.rows_of(self._ids, self._file), strict=True))
        for row in (rows[item.path] for item in items):
            yield dict.fromkeys(names, vectors.values[row : row + 1].astype(np.float32))
