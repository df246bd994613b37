"""The feature store: one array for each item in each table, in append-only Arrow files.

A *table* holds one kind of feature. Its key covers all that decides the values, and its items are
found by their content digests, so no label, path or split has a say. A table is a set of *shards*:
Arrow IPC files with a record batch an item, each beside an index of its items. A shard is named
after its content, is never changed, and counts only once its index exists. So writers need no
lock, and one that is killed leaves nothing that can be misread.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa

from os2e.arrays import Array, BoolArray, IntArray
from os2e.environment import user_name
from os2e.errors import DamagedError, UserError
from os2e.files import storage
from os2e.files.digests import UNREADABLE, path_digests
from os2e.files.remote import Remote, local_copy
from os2e.home import home
from os2e.parallel import DOWNLOADS, ahead

RUN, ARCHIVE = "run", "archive"
"""What features may be computed for. A shard's name tells `prune` that, and by whom."""

_FORMAT = "v1"
_DATA, _INDEX = ".arrow", ".index"
_KEY_CHARS = 32


class FeatureStore:
    """The store in `folder`, by default the home's. With a `remote`, the folder is its cache."""

    def __init__(self, folder: Path | None = None, remote: Remote | None = None) -> None:
        self.folder, self.remote = folder or home() / "artifacts" / "features", remote

    def files(self) -> list[str]:
        """The names of all its files, whole shards' or not."""
        return sorted(
            self.remote.stamps() if self.remote else (f.name for f in self.folder.glob("*"))
        )

    def tables(self, keys: Iterable[str]) -> dict[str, "Table"]:
        """The tables with these keys, as they are now."""
        shards = self._shards()
        return {key: Table(self, [s for s in shards if s.startswith(_prefix(key))]) for key in keys}

    def holds(self, shards: Iterable[str]) -> bool:
        """Whether these shards are all there, and intact as far as is known without a download."""
        wanted = set(shards)
        return wanted <= self._shards() and (bool(self.remote) or all(map(self.verified, wanted)))

    def append(self, key: str, arrays: Mapping[str, Array], purpose: str) -> None:
        """Add a shard to a table. `arrays` are by item digest, and of one type."""
        items = _item_keys(arrays)
        values = list(arrays.values())
        shapes = _listed([np.array(array.shape) for array in values])
        table = pa.table({"item": items.tolist(), "shape": shapes, "values": _listed(values)})
        # Pixels would shrink by a fifth, and take ten times as long to read in every epoch.
        compression = None if values[0].dtype == np.uint8 else "zstd"
        data = _ipc_file(table, batch_rows=1, compression=compression)
        shard = (
            f"{_prefix(key)}{purpose}-{user_tag()}.{hashlib.sha256(data).hexdigest()[:_KEY_CHARS]}"
        )
        for name, content in (
            (shard + _DATA, data),
            (shard + _INDEX, _ipc_file(pa.table({"item": items}))),
        ):
            storage.write(str(self.folder / name), content)
            if self.remote:
                self.remote.upload(self.folder / name, name)

    def fetch(self, name: str) -> Path:
        """One file on this disk. If it is missing, so is the path returned."""
        return local_copy(self.folder, self.remote, name)

    def prefetch(self, names: Iterable[str]) -> None:
        """Download the files that the cache lacks, several at once."""
        if self.remote:
            list(ahead(self.fetch, names, threads=DOWNLOADS))

    def verified(self, shard: str) -> bool:
        """Whether a shard is what its name says. One that is not is removed."""
        for _ in range(2 if self.remote else 1):  # the first may be a bad copy in the cache
            path = self.fetch(shard + _DATA)
            (found,) = path_digests([path])
            if shard.endswith(found[:_KEY_CHARS]):
                return True
            if found.startswith(UNREADABLE) and path.exists():  # which is no proof of damage
                raise UserError(f"{path} cannot be read; check its disk and its permissions")
            path.unlink(missing_ok=True)
        self.discard(shard)
        return False

    def discard(self, shard: str) -> None:
        """Remove a shard, so that its features are computed again."""
        for suffix in (_INDEX, _DATA):
            self.delete(shard + suffix)

    def delete(self, name: str) -> None:
        """Remove one file."""
        if self.remote:
            self.remote.delete(name)
        (self.folder / name).unlink(missing_ok=True)

    def _shards(self) -> set[str]:
        names = set(self.files())
        return {
            shard_of(name)
            for name in names
            if {shard_of(name) + _DATA, shard_of(name) + _INDEX} <= names
        }


class Table:
    """Some shards of one table. Where several hold an item, the first by name is read.

    Several threads may read it at once.
    """

    def __init__(self, store: FeatureStore, shards: Iterable[str]) -> None:
        self._store, self._shards, self._verified = store, sorted(shards), dict[str, bool]()
        self._verifying = Lock()
        self._load_indexes()

    def shards_of(self, digests: Sequence[str]) -> list[str]:
        """The shards that these items are read from."""
        numbers = np.unique(self._find(_item_keys(digests))[0])
        return [self._shards[number] for number in numbers[numbers >= 0]]

    def has(self, digests: Sequence[str]) -> BoolArray:
        """Which of these items it holds. On disk, damaged shards do not count."""
        while not self._store.remote and (damaged := self._damaged(self.shards_of(digests))):
            self._shards = [shard for shard in self._shards if shard not in damaged]
            self._load_indexes()
        return self._find(_item_keys(digests))[0] >= 0

    def read(self, digests: Sequence[str]) -> list[Array]:
        """The arrays of these items, which it must hold."""
        numbers, rows = self._find(hashed := _item_keys(digests))
        keys, wanted, found = hashed.tolist(), defaultdict(list), {}
        for place, number in enumerate(numbers.tolist()):
            wanted[number].append(place)
        if -1 in wanted or self._damaged([self._shards[number] for number in wanted]):
            raise DamagedError(self._store.folder)
        for number, places in wanted.items():
            shard = self._shards[number]
            with pa.OSFile(str(path := self._store.folder / (shard + _DATA))) as file:
                reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
                for place in places:
                    item, shape, values = reader.get_batch(rows[place]).columns
                    if item[0].as_py() != keys[place]:  # the index is damaged
                        self._store.discard(shard)
                        raise DamagedError(path)
                    found[place] = values.values.to_numpy().reshape(shape.values.to_pylist())
        return [found[place] for place in range(len(digests))]

    def _load_indexes(self) -> None:
        """Sorted arrays, as a dictionary of an archive's millions of items would fill memory."""
        self._store.prefetch(shard + _INDEX for shard in self._shards)
        indexes = [self._index(shard) for shard in self._shards]
        self._starts = np.cumsum([0, *map(len, indexes)])
        items = np.concatenate([_item_keys([]), *indexes])
        self._order = np.argsort(items, kind="stable")
        self._sorted = items[self._order]

    def _index(self, shard: str) -> Array:
        try:
            with pa.OSFile(str(self._store.fetch(shard + _INDEX))) as file:
                return np.array(pa.ipc.open_file(file).get_batch(0)["item"].to_pylist(), "S")
        except (FileNotFoundError, pa.ArrowInvalid, KeyError):
            self._store.discard(shard)
            return _item_keys([])

    def _find(self, keys: Array) -> tuple[IntArray, IntArray]:
        """Each item's shard, or -1, and its row there."""
        if not len(self._sorted):
            return np.full(len(keys), -1), np.full(len(keys), -1)
        at = np.searchsorted(self._sorted, keys).clip(max=len(self._sorted) - 1)
        numbers = np.searchsorted(self._starts, self._order[at], side="right") - 1
        return np.where(self._sorted[at] == keys, numbers, -1), self._order[at] - self._starts[
            numbers
        ]

    def _damaged(self, shards: Sequence[str]) -> list[str]:
        """Those that are not what their names say. Each is fetched and checked only once."""
        if any(shard not in self._verified for shard in shards):
            with self._verifying:
                new = [shard for shard in shards if shard not in self._verified]
                self._store.prefetch(shard + _DATA for shard in new)
                self._verified.update(zip(new, ahead(self._store.verified, new), strict=True))
        return [shard for shard in shards if not self._verified[shard]]


def shard_of(file: str) -> str:
    """The shard that a file of the store belongs to, even one that was left half-written."""
    return ".".join(file.lstrip(".").split(".")[:4])


def origin_of(file: str) -> tuple[str, str] | None:
    """The purpose and the `user_tag` of a file of the store. None for one of any other format."""
    found = re.fullmatch(rf"{_FORMAT}\.\w+\.(\w+)-(\w+)\.\w+", shard_of(file))
    return (found[1], found[2]) if found else None


def user_tag() -> str:
    """Stands for this user in the names of the store's files."""
    return hashlib.sha256(user_name().encode()).hexdigest()[:8]


def _prefix(key: str) -> str:
    return f"{_FORMAT}.{key[:_KEY_CHARS]}."


def _item_keys(digests: Iterable[str]) -> Array:
    """Keys of one length, as a digest may also be an ETag or an id."""
    hashed = (hashlib.sha256(each.encode()).hexdigest()[:_KEY_CHARS] for each in digests)
    return np.array(list(hashed), dtype=f"S{_KEY_CHARS}")


def _listed(arrays: Sequence[Array]) -> Any:
    """A column with each array as one list."""
    offsets = np.cumsum([0, *(array.size for array in arrays)])
    return pa.ListArray.from_arrays(offsets, np.concatenate(arrays, axis=None))


def _ipc_file(
    table: Any, *, batch_rows: int | None = None, compression: str | None = "zstd"
) -> bytes:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=batch_rows)
    return bytes(sink.getvalue())
