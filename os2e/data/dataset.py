"""The dataset: one table of items, be they photos, clips or rows of the user's own features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field, PlainSerializer

from os2e.arrays import IntArray
from os2e.data.settings import Split
from os2e.errors import UserError
from os2e.files.digests import content_digests
from os2e.files.storage import File, escaped, unescaped
from os2e.records import Record

FORMAT_VERSION = 2

UNSURE, NEGATIVE, RELATED, POSITIVE = -1, 0, 1, 2
"""The roles that an item can have for an event. RELATED is a near miss."""
ROLE_NAMES = {UNSURE: "", NEGATIVE: "negative", RELATED: "related", POSITIVE: "positive"}

# JSON cannot hold a file name that is not valid UTF-8.
_Location = Annotated[str, PlainSerializer(escaped), AfterValidator(unescaped)]


@dataclass(frozen=True, slots=True)
class Item:
    """One row of a dataset."""

    path: str
    """As the user knows it: a path relative to the data's folder, or an id."""
    labels: dict[str, int] | None = None
    """Its role for each event; it is a negative of any other. None if it is unlabelled."""
    split: Split | None = None
    group: str | None = None
    """From a table: the items of a group stay on one side of a split."""
    album: str | None = None
    """The sub-folder of a class folder that it lies in."""
    location: _Location | None = None
    """Its file. None if its features come from the user's files."""
    etag: str | None = None
    digest: str = ""
    """Of its content, once known. Its features are stored under this."""
    unit: int | None = None
    """Once splits are made: a number shared with its duplicates, its group and its album."""

    @property
    def file(self) -> File:
        """Where its content is."""
        return File(str(self.location), (), self.etag)

    @property
    def event(self) -> str:
        """The label of an item that has exactly one."""
        (event,) = self.labels or {}
        return event


class Rejected(Record):
    """A file or a row that was left out, and why."""

    path: str
    reason: str


class Dataset(Record):
    """The items that were listed, and those left out. A *row* is an item's place in `items`."""

    format_version: int = FORMAT_VERSION
    items: list[Item]
    rejected: list[Rejected] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    """What the reader assumed, for the user to be told."""

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def events(self) -> list[str]:
        """The events that have a positive item, sorted."""
        pairs = (pair for item in self.items for pair in (item.labels or {}).items())
        return sorted({event for event, role in pairs if role == POSITIVE})

    def with_items(self, items: Sequence[Item], rejected: Sequence[Rejected] = ()) -> Self:
        """A copy with other items, and with `rejected` added to its rejections."""
        return type(self)(items=list(items), rejected=[*self.rejected, *rejected], notes=self.notes)

    def with_notes(self, notes: Sequence[str]) -> Self:
        """A copy that also has these notes, each once."""
        return self.model_copy(update={"notes": list(dict.fromkeys([*self.notes, *notes]))})

    def rows(self, *splits: Split) -> IntArray:
        """The rows of these splits. An item with no split is a training item."""
        return np.flatnonzero([(item.split or "train") in splits for item in self.items])

    def digests(self, rows: IntArray | None = None) -> list[str]:
        """The content digests of some rows, by default of all."""
        return [self.items[row].digest for row in (range(len(self)) if rows is None else rows)]

    def labels(self, events: Sequence[str] | None = None) -> IntArray:
        """For items with one label each, its place in `events`, by default the dataset's own."""
        places = {event: place for place, event in enumerate(events or self.events)}
        return np.array([places[item.event] for item in self.items], dtype=np.int64)

    def roles(self, events: Sequence[str]) -> IntArray:
        """Each item's role for each event: (items, events)."""
        rows = [
            [UNSURE if item.labels is None else item.labels.get(e, NEGATIVE) for e in events]
            for item in self.items
        ]
        return np.array(rows, dtype=np.int8).reshape(len(rows), len(events))

    def groups(self) -> IntArray:
        """A number for each item, shared within a group or an album: (items,)."""
        first_of: dict[object, int] = {}
        keys = (item.group or item.album or row for row, item in enumerate(self.items))
        return np.array([first_of.setdefault(key, row) for row, key in enumerate(keys)])

    def parts(self) -> dict[str, "Dataset"]:
        """The user's test items as "test", if there are any, and all others as "train".

        The two go through the pipeline apart, so that nothing trained depends on a test item.
        """
        test = [item for item in self.items if item.split == "test"]
        train = self.with_items([item for item in self.items if item.split != "test"])
        return {"train": train} | ({"test": Dataset(items=test)} if test else {})

    def digested(self) -> Self:
        """A copy with each item's content digest. That of an item with no file is its id."""
        found = iter(content_digests(item.file for item in self.items if item.location))
        return self.with_items(
            [replace(i, digest=next(found) if i.location else i.path) for i in self.items]
        )

    def without(self, errors: Mapping[str, str]) -> Self:
        """A copy with the unreadable items rejected. `errors` has the reasons, by digest."""
        lost = [item for item in self.items if item.digest in errors]
        return self.with_items(
            [item for item in self.items if item.digest not in errors],
            [Rejected(path=item.path, reason=errors[item.digest]) for item in lost],
        )

    def check_losses(self, max_share: float, things: str, setting: str) -> None:
        """Refuse if over `max_share` is rejected. The message names the `things` and `setting`."""
        lost, total = len(self.rejected), len(self.rejected) + len(self)
        if lost and (lost == total or lost > max_share * total):
            allow = f", or give --set {setting}={(100 * lost // total + 1) / 100}"
            raise UserError(
                f"{lost} of {total} {things} are unusable, such as {self.rejected[0].path}: "
                f"{self.rejected[0].reason}; repair or remove them{allow if self.items else ''}"
            )
