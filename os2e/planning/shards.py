"""Share a stage's items among tasks."""

from typing import NamedTuple

from os2e.arrays import IntArray

_UNIT = 32
"""Shards end where the CPU's batches do, so that sharding changes no bit of a result there."""


class Shard(NamedTuple):
    """One of `total` equal shares."""

    place: int = 0
    total: int = 1

    def of(self, rows: IntArray) -> IntArray:
        """This shard's stretch of `rows`, which may be empty."""
        units = -(-len(rows) // _UNIT)
        start, end = (_UNIT * -(-units * at // self.total) for at in (self.place, self.place + 1))
        return rows[start:end]


def shard_count(items: int, at_most: int) -> int:
    """How many shards that many items can fill."""
    return min(at_most, -(-items // _UNIT))
