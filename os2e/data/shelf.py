"""Many arrays in one file, read one at a time, so that memory does not grow with their number."""

import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from os2e.data import s3
from os2e.errors import DamagedError

SUFFIX, INDEX_SUFFIX = ".bin", ".index"
_READ_AHEAD_BYTES = 2**23


class ShelfWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.places: list[tuple[int, ...]] = []
        """Each array's offset, checksum and shape."""

    def add(self, array: NDArray[Any]) -> None:
        """All of a shelf's arrays have the same type and number of axes."""
        content = array.tobytes()
        self.places.append((self._file.tell(), zlib.crc32(content), *array.shape))
        self._file.write(content)

    def extend(self, shelf: Path) -> None:
        start = self._file.tell()
        self.places += [(start + at, *rest) for at, *rest in _places(shelf).tolist()]
        with shelf.open("rb") as file:
            shutil.copyfileobj(file, self._file)


@contextmanager
def write_shelf(path: Path) -> Iterator[ShelfWriter]:
    with path.open("wb") as file:
        writer = ShelfWriter(file)
        yield writer
    with path.with_suffix(INDEX_SUFFIX).open("wb") as index:
        np.save(index, np.array(writer.places, dtype=np.int64))


def join_shelves(parts: Sequence[Path], path: Path) -> None:
    with write_shelf(path) as shelf:
        for part in parts:
            shelf.extend(part)


def borrow_shelf(location: str, path: Path) -> None:
    """Let `path`, beside its index, stand for a shelf in S3. Only what is read is fetched."""
    path.touch()
    _origin(path).write_text(location, encoding="utf-8")


class Shelf:
    def __init__(self, path: Path, dtype: type[np.generic]) -> None:
        self._path, self._dtype, self._places = path, dtype, _places(path)
        self._location = _origin(path).read_text("utf-8") if _origin(path).exists() else None

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: int) -> NDArray[Any]:
        offset, checksum, *shape = self._places[row].tolist()
        values = np.zeros(shape, self._dtype)
        with self._path.open("rb") as file:
            file.seek(offset)
            file.readinto(values.data)
        # The checksum also tells a part of a borrowed shelf that is still to be fetched.
        if self._location and zlib.crc32(values.data) != checksum:
            content = self._fetch(self._location, offset, values.nbytes)
            if zlib.crc32(content) != checksum:
                raise DamagedError(self._path)
            return np.frombuffer(content, self._dtype).reshape(shape)
        return values

    def _fetch(self, location: str, offset: int, size: int) -> bytearray:
        before = offset % _READ_AHEAD_BYTES
        start, end = offset - before, max(before + size, _READ_AHEAD_BYTES)
        block = s3.read(location, start=start, at_most=end)
        with self._path.open("r+b") as file:
            file.seek(start)
            file.write(block)
        return bytearray(block[before : before + size])


def _places(path: Path) -> NDArray[np.int64]:
    return np.asarray(np.load(path.with_suffix(INDEX_SUFFIX)))


def _origin(path: Path) -> Path:
    return path.with_suffix(".origin")
