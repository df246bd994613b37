"""A collection's features on disk: an array for each, with a row for every item listed."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from os2e import progress
from os2e.arrays import FloatArray, Pixels
from os2e.data.collection import COLLECTION, Collection, Item
from os2e.data.decoding import thumbnail
from os2e.data.listing import Rejected
from os2e.data.shelf import Shelf, write_shelf
from os2e.data.vectors import read_vectors

if TYPE_CHECKING:
    from os2e.video.describer import Describer

_ERRORS, _THUMBNAILS = "errors.npy", "thumbnails.bin"


def write_described(describer: "Describer", items: Sequence[Item], folder: Path) -> None:
    """Features from the items' files, and a thumbnail of each."""
    arrays = [_new(folder, at, len(items), w) for at, w in enumerate(describer.widths.values())]
    described = describer.describe(str(item.location) for item in items)
    errors = []
    with write_shelf(folder / _THUMBNAILS) as thumbnails:
        for row, found in zip(progress.tracked(range(len(items))), described, strict=True):
            errors.append(found if isinstance(found, str) else "")
            if isinstance(found, str):
                thumbnails.add(np.zeros(1, dtype=np.uint8))
                continue
            thumbnails.add(_jpeg(found.pictures[len(found.pictures) // 2]))
            features = found.features
            for array, name in zip(arrays, describer.widths, strict=True):
                array[row] = features[name]
    np.save(folder / _ERRORS, np.array(errors))


def write_given(files: Iterable[str], items: Sequence[Item], folder: Path) -> None:
    """Features from the user's files, joined by id. An item that one file lacks has zeros there."""
    paths, known = [item.path for item in items], np.zeros(len(items), dtype=bool)
    for place, file in enumerate(progress.tracked(list(files))):
        vectors = read_vectors(file)
        rows = vectors.rows_of(paths, file)
        found = rows >= 0
        _new(folder, place, len(items), vectors.values.shape[1])[found] = vectors.values[
            rows[found]
        ]
        known |= found
    np.save(folder / _ERRORS, np.where(known, "", "no feature file has its id"))


class Featured:
    """The items of a collection that have features. `names` are the features', in their order."""

    def __init__(self, listed: Path, folder: Path, names: Sequence[str]) -> None:
        everything, errors = Collection.load(listed / COLLECTION), np.load(folder / _ERRORS)
        self._folder, self._rows, self.names = folder, np.flatnonzero(errors == ""), list(names)
        pairs = list(zip(everything.items, errors.tolist(), strict=True))
        self.collection = Collection(
            items=[item for item, error in pairs if not error],
            rejected=everything.rejected + [Rejected(path=i.path, reason=e) for i, e in pairs if e],
        )

    def __len__(self) -> int:
        return len(self._rows)

    def values(self, name: str, items: slice = slice(None)) -> FloatArray:
        """(items, values)"""
        stored = np.load(_file(self._folder, self.names.index(name)), "r")
        return np.asarray(stored[self._rows[items]])

    def chunks(self, size: int = 1024) -> Iterable[Mapping[str, FloatArray]]:
        for start in progress.tracked(range(0, len(self), size)):
            yield {name: self.values(name, slice(start, start + size)) for name in self.names}

    def thumbnail(self, item: int) -> bytes | None:
        """A JPEG, unless the features are the user's."""
        return self._thumbnails[self._rows[item]].tobytes() if self._thumbnails else None

    @cached_property
    def _thumbnails(self) -> Shelf | None:
        path = self._folder / _THUMBNAILS
        return Shelf(path, np.uint8) if path.exists() else None


def _file(folder: Path, place: int) -> Path:
    return folder / f"feature-{place}.npy"


def _new(folder: Path, place: int, items: int, width: int) -> FloatArray:
    return np.lib.format.open_memmap(_file(folder, place), "w+", np.float32, (items, width))


def _jpeg(pixels: Pixels) -> Pixels:
    return np.frombuffer(thumbnail(pixels, (160, 120), 70), np.uint8)
