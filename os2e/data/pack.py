"""A pack: photos decoded once, with their labels, splits and fingerprints."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from os2e.arrays import IntArray, Pixels
from os2e.data.listing import Rejected
from os2e.data.settings import Split
from os2e.data.shelf import Shelf
from os2e.records import Record

PIXELS = "pixels.bin"


class Catalogue(Record):
    """One entry a readable photo in each list but `rejected`."""

    paths: list[str]
    digests: list[str]
    """Of the files' bytes, to know a photo again in another run."""
    events: list[str]
    splits: list[Split]
    groups: list[str | None]
    rejected: list[Rejected]
    units: list[int] | None = None
    """Photos that must stay on one side of a split share a number."""


class Pack:
    """A pack's folder. A *row* is a photo's place in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.catalogue = Catalogue.load(folder / "catalogue.json")
        self.events = sorted(set(self.catalogue.events))

    @classmethod
    def write(cls, folder: Path, catalogue: Catalogue, fingerprints: Pixels) -> "Pack":
        catalogue.save(folder / "catalogue.json")
        np.save(folder / "fingerprints.npy", fingerprints)
        return cls(folder)

    def __len__(self) -> int:
        return len(self.catalogue.paths)

    @cached_property
    def pixels(self) -> Shelf:
        """`pixels[row]` is (height, width, 3)."""
        return Shelf(self.folder / PIXELS, np.uint8)

    @property
    def fingerprints(self) -> Pixels:
        return np.asarray(np.load(self.folder / "fingerprints.npy"))

    def rows(self, *splits: Split) -> IntArray:
        return np.flatnonzero([split in splits for split in self.catalogue.splits])

    def labels(self, events: Sequence[str] | None = None) -> IntArray:
        """Each photo's place in `events`, by default the pack's own: (photos,)."""
        places = {event: place for place, event in enumerate(events or self.events)}
        return np.array([places[event] for event in self.catalogue.events], dtype=np.int64)
