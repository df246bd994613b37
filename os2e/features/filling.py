"""Compute the features that the store lacks, and refer to those that it has."""

import base64
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import NamedTuple, Protocol, Self

from os2e import progress
from os2e.arrays import Array
from os2e.data.dataset import Dataset, Item
from os2e.errors import UserError
from os2e.features.names import THUMBNAIL
from os2e.features.store import ARCHIVE, FeatureStore, Table
from os2e.files.digests import UNREADABLE, content_digests
from os2e.files.storage import CANNOT_READ
from os2e.records import Record

Features = dict[str, Array]
"""One item's arrays, by the features' names."""

_FLUSH_BYTES, _FLUSH_ITEMS, _FLUSH_SECONDS = 2**27, 20_000, 60


class Extractor(Protocol):
    """Computes named features of items, each from that item's content alone."""

    @property
    def keys(self) -> dict[str, str]:
        """The key of each feature's table. Features with one key are one, and computed once."""

    def extract(self, items: Sequence[Item], names: frozenset[str]) -> Iterator[Features | str]:
        """For each item, at least the features named, or why it cannot be read."""


class References(Record):
    """Where the features of some items lie in the store. A run's stage holds these."""

    digests: list[str]
    """Of the items that have features, sorted."""
    errors: dict[str, str]
    """Why each of the others has none, by digest."""
    shards: dict[str, list[str]]
    """By feature."""

    def check_repeatable(self, items: Iterable[Item]) -> None:
        """Refuse errors that lie not in an item's content, so that no later run inherits them."""
        for item in items:
            error = self.errors.get(item.digest, "")
            if error.startswith(CANNOT_READ) and not item.digest.startswith(UNREADABLE):
                raise UserError(f"{item.path} was listed, but {error}; start a new run")

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """References to all the items and features of the parts."""
        digests, shards = {digest for part in parts for digest in part.digests}, defaultdict(set)
        for name, some in (pair for part in parts for pair in part.shards.items()):
            shards[name].update(some)
        return cls(
            digests=sorted(digests),
            errors={d: why for part in parts for d, why in part.errors.items() if d not in digests},
            shards={name: sorted(some) for name, some in shards.items()},
        )


@dataclass
class Writer:
    """Collects new features, and appends them to the store now and then, and at `flush`."""

    store: FeatureStore
    purpose: str = ARCHIVE
    encoded: set[str] = field(default_factory=set)
    """The digests of the items that were given any."""
    changed: set[str] = field(default_factory=set)
    """The digests that files no longer had once they were read. Nothing is stored under those."""

    def __post_init__(self) -> None:
        self._start()

    def add(self, item: Item, arrays: Mapping[str, Array]) -> None:
        """Take an item's arrays, by their tables' keys."""
        self._items[item.digest] = item
        for key, array in arrays.items():
            self.encoded.add(item.digest)
            self._tables[key][item.digest] = array.copy()  # a view would keep its whole batch
            self._bytes += array.nbytes
        is_full = self._bytes > _FLUSH_BYTES or len(self._items) >= _FLUSH_ITEMS
        if is_full or time.monotonic() - self._started > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Append what was collected."""
        self.changed.update(item.digest for item in changed_items(self._items.values()))
        for key, arrays in self._tables.items():
            if kept := {d: array for d, array in arrays.items() if d not in self.changed}:
                self.store.append(key, kept, self.purpose)
        self._start()

    def _start(self) -> None:
        self._items: dict[str, Item] = {}
        self._tables: dict[str, dict[str, Array]] = defaultdict(dict)
        self._bytes, self._started = 0, time.monotonic()


def changed_items(items: Iterable[Item]) -> list[Item]:
    """Those whose files on disk no longer have their digests. In S3, each read checks the ETag."""
    files = [item for item in items if item.location]
    digests = content_digests(item.file for item in files)
    return [item for item, now in zip(files, digests, strict=True) if now != item.digest]


def fill(
    writer: Writer, extractor: Extractor, items: Iterable[Item], wanted: Iterable[str] = ()
) -> References:
    """Extract what the store lacks of these items' features, and return references to them all.

    `wanted` names the features, by default all that the extractor has.
    """
    distinct = {item.digest: item for item in items}
    digests, every = list(distinct), extractor.keys
    keys = {name: every[name] for name in wanted or every}
    tables = writer.store.tables(keys.values())
    held = {name: tables[key].has(digests) for key, name in {k: n for n, k in keys.items()}.items()}
    lacking: dict[frozenset[str], list[Item]] = defaultdict(list)
    for place, digest in enumerate(digests):
        if names := frozenset(name for name in held if not held[name][place]):
            lacking[names].append(distinct[digest])
    errors, done, total = {}, 0, sum(map(len, lacking.values()))
    for names, some in lacking.items():
        for item, found in zip(some, extractor.extract(some, names), strict=True):
            if isinstance(found, str):
                errors[item.digest] = found
            writer.add(item, {} if isinstance(found, str) else {keys[n]: found[n] for n in names})
            progress.report(done := done + 1, total)
    writer.flush()
    errors |= dict.fromkeys(writer.changed & distinct.keys(), f"{CANNOT_READ}: it changed")
    readable = sorted(distinct.keys() - errors.keys())
    tables = writer.store.tables(keys.values()) if lacking else tables
    shards = {name: tables[key].shards_of(readable) for name, key in keys.items()}
    return References(digests=readable, errors=errors, shards=shards)


@dataclass
class StoredFeatures:
    """Reads the features that `references` point to."""

    store: FeatureStore
    references: References
    encoded: set[str] = field(default_factory=set)
    """Readers note here the items that they put through a backbone after all."""
    _tables: dict[str, Table] = field(default_factory=dict)
    _opening: Lock = field(default_factory=Lock)

    def __contains__(self, name: str) -> bool:
        return name in self.references.shards

    def table(self, name: str) -> Table:
        """One feature's table."""
        with self._opening:  # a second one would download the shards again
            if name not in self._tables:
                self._tables[name] = Table(self.store, self.references.shards[name])
        return self._tables[name]

    def read(self, name: str, digests: Sequence[str]) -> list[Array]:
        """One feature of some items."""
        return self.table(name).read(digests)


class StoredItems(NamedTuple):
    """A dataset, and its items' features."""

    dataset: Dataset
    features: StoredFeatures

    def thumbnail(self, row: int) -> str | None:
        """An item's JPEG in base 64, unless its features are the user's own."""
        if THUMBNAIL not in self.features:
            return None
        (jpeg,) = self.features.read(THUMBNAIL, [self.dataset.items[row].digest])
        return base64.b64encode(jpeg.tobytes()).decode()
