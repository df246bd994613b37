"""Many arrays in one file, read one at a time, so that memory does not grow with their number."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray


class ShelfWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.places: list[tuple[int, ...]] = []

    def add(self, array: NDArray[Any]) -> None:
        """All of a shelf's arrays have the same type and number of axes."""
        self.places.append((self._file.tell(), *array.shape))
        self._file.write(array.tobytes())


@contextmanager
def write_shelf(path: Path) -> Iterator[ShelfWriter]:
    with path.open("wb") as file:
        writer = ShelfWriter(file)
        yield writer
    np.save(_index(path), np.array(writer.places, dtype=np.int64))


class Shelf:
    def __init__(self, path: Path, dtype: type[np.generic]) -> None:
        self._path, self._dtype = path, dtype
        self._places = np.load(_index(path))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: int) -> NDArray[Any]:
        offset, *shape = self._places[row]
        values = np.fromfile(self._path, self._dtype, count=np.prod(shape), offset=offset)
        return values.reshape(shape)


def _index(path: Path) -> Path:
    return path.with_suffix(".index.npy")
