"""What a caller may hand to a model: paths, files' contents, PIL images and arrays."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from PIL import Image

from os2e.arrays import Array
from os2e.data.dataset import Item
from os2e.data.listing import files_at
from os2e.files import storage
from os2e.media.images import as_file

Location = str | os.PathLike[str]
Content = bytes | bytearray | memoryview
Picture = Location | Content | Image.Image | Array
"""A file or folder, a file's content, a PIL image, or an RGB array (height, width, 3)."""
Pictures = Picture | Iterable[Picture]


class Input(NamedTuple):
    """One file, by its item's location or by its content."""

    item: Item
    content: bytes | None = None

    @property
    def is_nothing(self) -> bool:
        """Whether it stands for a folder that holds no file to read."""
        return self.content is None and self.item.location is None


def listed(pictures: Pictures) -> Iterable[Any]:
    """One picture, or several, as several. An array of four axes is a stack of pictures."""
    is_one = isinstance(pictures, str | os.PathLike | Content | Image.Image)
    is_array = getattr(pictures, "ndim", 0) in (2, 3) and not hasattr(pictures, "columns")
    return [pictures] if is_one or is_array else pictures  # type: ignore[return-value]


def inputs_of(pictures: Pictures, *, clips: bool = False) -> Iterator[Input]:
    """Each file named or found in a folder, and each picture in memory under its position."""
    for place, picture in enumerate(listed(pictures)):
        if not isinstance(picture, str | os.PathLike):
            content = bytes(picture) if isinstance(picture, Content) else as_file(picture)
            yield Input(Item(str(place)), content)
            continue
        file = None
        for file in files_at(path := os.fspath(picture), clips=clips):
            yield Input(Item(storage.printable(file.location), location=file.location))
        if file is None:
            yield Input(Item(storage.printable(path)))
