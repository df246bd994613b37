"""What a reader is given: where the data is, and what the task needs of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from os2e.data.dataset import Item
from os2e.files import storage
from os2e.files.storage import File


@dataclass(frozen=True)
class Source:
    """A file or folder to read, on disk or in S3."""

    location: str
    detection: bool = False
    """Whether clips, near misses, ids in place of paths and unlabelled test items count."""
    needs_files: bool = True
    """False if the items' features are given, so that a table need only name them."""
    ranked_for: Sequence[str] | None = None
    """The events that the items are to be ranked for. If given, no item needs a label."""

    @cached_property
    def is_file(self) -> bool:
        """Whether the location is a file, and not a folder."""
        return storage.is_file(self.location)

    @property
    def folder(self) -> str:
        """The folder that items' paths are relative to."""
        return storage.parent(self.location) if self.is_file else self.location

    @cached_property
    def files(self) -> list[File]:
        """Every file below `folder`, walked once."""
        return list(storage.walk(self.folder))

    def lacks_label(self, item: Item) -> bool:
        """Whether the item has no label, and the task cannot use it without one."""
        is_ranked = self.ranked_for is not None or (self.detection and item.split == "test")
        return item.labels is None and not is_ranked
