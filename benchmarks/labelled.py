"""A dataset's files, split as os2e splits it, for the peers to read."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e.data.dataset import Item
from os2e.data.duplicates import fingerprint
from os2e.data.folds import even_sample
from os2e.data.recognition import read_photos, readable_photos
from os2e.data.settings import PhotoSettings, SplitSettings
from os2e.data.splits import with_splits
from os2e.media.decoding import UnreadablePhotoError, decode
from os2e.parallel import ahead


class Photos(NamedTuple):
    files: list[str]
    labels: np.ndarray

    def some(self, count: int) -> "Photos":
        rows = even_sample(self.labels, count)
        return Photos([self.files[row] for row in rows], self.labels[rows])

    def accuracy(self, answers: np.ndarray) -> float:
        """The mean over events."""
        right = np.asarray(answers) == self.labels
        return float(np.mean([right[self.labels == e].mean() for e in np.unique(self.labels)]))


class Dataset(NamedTuple):
    folder: Path
    events: list[str]
    train: Photos
    """With the validation photos."""
    test: Photos


def read_dataset(folder: Path) -> Dataset:
    """Any layout that `os2e run` takes, on this disk."""
    settings, items = PhotoSettings(), []
    parts = read_photos(str(folder.resolve()), settings).parts()
    for name, listed in parts.items():
        part = listed.with_items([replace(item, digest=item.path) for item in listed.items])
        found = dict(zip(part.digests(), ahead(_fingerprint, part.items), strict=True))
        errors = {path: why for path, why in found.items() if isinstance(why, str)}
        part = readable_photos(part, errors, settings, trained=name == "train")
        if name == "train":
            fingerprints = np.stack([found[path] for path in part.digests()])
            part = with_splits(part, fingerprints, SplitSettings(), make_test="test" not in parts)
        items += part.items
    sides = [[item for item in items if (item.split == "test") == test] for test in (False, True)]
    events = sorted({item.event for item in sides[0]})
    train, test = (
        Photos([item.location for item in side], np.array([events.index(i.event) for i in side]))
        for side in sides
    )
    return Dataset(folder, events, train, test)


def _fingerprint(item: Item) -> np.ndarray | str:
    """Or why the photo cannot be read."""
    try:
        return fingerprint(decode(item.location, PhotoSettings().short_side_px))
    except UnreadablePhotoError as error:
        return str(error)
