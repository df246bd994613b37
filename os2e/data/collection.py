"""A *collection*: the clips or photos of a detection task, and what each is to each event."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from os2e.arrays import IntArray
from os2e.data.listing import Rejected, too_many_unusable
from os2e.data.storage import File
from os2e.errors import UserError
from os2e.records import Record

UNSURE, NEGATIVE, RELATED, POSITIVE = -1, 0, 1, 2
ROLE_NAMES = {UNSURE: "", NEGATIVE: "negative", RELATED: "related", POSITIVE: "positive"}
COLLECTION = "collection.json"
Part = Literal["train", "test"]


class Item(Record):
    path: str
    """As the user knows it: a path, or an id."""
    roles: dict[str, int] | None = None
    """By event; it is a negative of any other. None if it has no label."""
    part: Part = "train"
    group: str | None = None
    location: str | None = None
    """None if its features come from the user's files."""
    etag: str | None = None
    digest: str | None = None

    @property
    def file(self) -> File:
        return File(str(self.location), (), self.etag)

    def renamed(self, names: Mapping[str, str]) -> "Item":
        """With other `names` for some events. Where two become one, the stronger role stands."""
        if not self.roles:
            return self
        weakest_first = sorted(self.roles.items(), key=lambda pair: pair[1])
        return self.model_copy(update={"roles": {names.get(e, e): r for e, r in weakest_first}})


class Collection(Record):
    format_version: int = Field(1, ge=1, le=1)
    items: list[Item]
    rejected: list[Rejected] = Field(default_factory=list)

    @property
    def events(self) -> list[str]:
        """Those that have a positive."""
        pairs = (pair for item in self.items for pair in (item.roles or {}).items())
        return sorted({event for event, role in pairs if role == POSITIVE})

    def roles(self, events: Sequence[str]) -> IntArray:
        """(items, events)"""
        rows = [
            [UNSURE if item.roles is None else item.roles.get(e, NEGATIVE) for e in events]
            for item in self.items
        ]
        return np.array(rows, dtype=np.int8).reshape(len(rows), len(events))

    def groups(self) -> IntArray:
        """A number for each item, shared by those that are to be held out together."""
        first_of: dict[object, int] = {}
        keys = (item.group or row for row, item in enumerate(self.items))
        return np.array([first_of.setdefault(key, row) for row, key in enumerate(keys)])

    def only(self, part: Part) -> "Collection":
        return self.model_copy(update={"items": [i for i in self.items if i.part == part]})

    def check_losses(self, max_unreadable: float) -> None:
        lost, total = len(self.rejected), len(self.rejected) + len(self.items)
        if lost and (lost == total or lost > max_unreadable * total):
            raise too_many_unusable(self.rejected, len(self.items), "items", "max_unreadable")

    def check_trainable(self, events: Sequence[str]) -> None:
        if not events:
            raise UserError("the training items have no positive exemplar of any event")
        for event, roles in zip(events, self.roles(events).T, strict=True):
            if POSITIVE not in roles:
                raise UserError(f'the event "{event}" has no readable positive exemplar')
            if NEGATIVE not in roles:
                raise UserError(
                    f'the event "{event}" has no negatives to learn from; add some items that do '
                    'not show it, in a folder or under a label named "background"'
                )


def merged(items: Sequence[Item], keys: Sequence[object]) -> list[Item]:
    """Items with the same key become the first of them, with the strongest role of any."""
    by_key: dict[object, Item] = {}
    for key, item in zip(keys, items, strict=True):
        first = by_key.setdefault(key, item)
        if first is not item and item.roles is not None:
            pairs = sorted([*(first.roles or {}).items(), *item.roles.items()], key=lambda p: p[1])
            by_key[key] = first.model_copy(update={"roles": dict(pairs)})
    return list(by_key.values())


def file_names(names: Sequence[str]) -> list[str]:
    """Distinct forms of users' names that any file system, MLflow and KFP take as they are."""
    taken: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFC", name).replace("python3", "python-3")
        short = base = re.sub(r"\W+", "-", plain)[:50].strip("-") or "unnamed"
        while short.casefold() in taken:
            short = f"{base}-{len(taken) + 1}" if short == base else f"{short}x"
        taken[short.casefold()] = short
    return list(taken.values())
