"""Share a stage's photos among tasks, and join what they wrote."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e.arrays import IntArray
from os2e.data import shelf

_UNIT = 32
"""Shards end where the CPU's batches do, so that sharding changes no bit of a result there."""


class Shard(NamedTuple):
    place: int = 0
    total: int = 1

    def of(self, rows: IntArray) -> IntArray:
        """This shard's stretch of `rows`, which may be empty."""
        units = -(-len(rows) // _UNIT)
        start, end = (_UNIT * -(-units * at // self.total) for at in (self.place, self.place + 1))
        return rows[start:end]


def shard_count(photos: int, at_most: int) -> int:
    return min(at_most, -(-photos // _UNIT))


def join_shards(parts: Sequence[Path], folder: Path) -> None:
    """Join the files of the same name in `parts`, whose arrays have a row a photo."""
    for name in {file.name for part in parts for file in part.iterdir()}:
        files, joined = [part / name for part in parts if (part / name).exists()], folder / name
        if joined.suffix == shelf.SUFFIX:
            shelf.join_shelves(files, joined)
        elif joined.suffix == ".npy":
            np.save(joined, np.concatenate([np.load(file) for file in files]))
        elif joined.suffix == ".npz":
            found = [dict(np.load(file)) for file in files]
            arrays = {
                key: np.concatenate([each[key] for each in found if each]) for key in found[0]
            }
            np.savez(joined, allow_pickle=False, **arrays)
