"""A dataset's files, split as os2e splits it, for the peers to read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e.data.datasets import list_photos, set_test_apart
from os2e.data.folds import even_sample
from os2e.data.ingest import checked_catalogue, decode_all
from os2e.data.settings import PhotoSettings, SplitSettings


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
    listing = list_photos(str(folder.resolve()), PhotoSettings())
    locations, parts = {p.path: p.location for p in listing.photos}, set_test_apart(listing)
    found = {False: [], True: []}
    for name, part in parts.items():
        catalogue = checked_catalogue(
            part.photos,
            decode_all(part.photos, PhotoSettings().short_side_px),
            PhotoSettings(),
            SplitSettings() if name == "train" else None,
            make_test="test" not in parts,
        )
        for path, event, split in zip(
            catalogue.paths, catalogue.events, catalogue.splits, strict=True
        ):
            found[split == "test"].append((locations[path], event))
    events = sorted({event for _, event in found[False]})
    train, test = (
        Photos([file for file, _ in side], np.array([events.index(event) for _, event in side]))
        for side in found.values()
    )
    return Dataset(folder, events, train, test)
