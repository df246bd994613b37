"""What the networks made of some photos, view by view, and how stages store it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.inference.fusion import Fusion
from os2e.inference.members import Scores
from os2e.inference.rejection import affinity


@dataclass(frozen=True)
class Reading:
    """A view that was not run on a photo holds NaN."""

    scores: Scores
    features: dict[str, FloatArray]
    """Each stream's source features: (photos, views, features)."""
    folds: IntArray
    """Which fit read each photo: (photos,)."""
    prototypes: Mapping[str, FloatArray] = field(default_factory=dict)
    """Each stream's, from the photos that each fit trained on: (folds, events, features)."""

    def __len__(self) -> int:
        return len(self.folds)

    def __getitem__(self, photos: IntArray | BoolArray) -> "Reading":
        scores, features = (
            {name: values[photos] for name, values in arrays.items()}
            for arrays in (self.scores, self.features)
        )
        return replace(self, scores=scores, features=features, folds=self.folds[photos])

    def affinities(self, fusion: Fusion) -> list[FloatArray]:
        """For each stream with a say, how near the photos lie to each event: (photos, events)."""
        found: list[FloatArray] = []
        for stream in fusion.streams:
            features, prototypes = fusion.over_views(self.features[stream]), self.prototypes[stream]
            found.append(np.empty((len(self), prototypes.shape[1])))
            for fold in np.unique(self.folds):
                found[-1][self.folds == fold] = affinity(
                    features[self.folds == fold], prototypes[fold]
                )
        return found


def save_reading(folder: Path, reading: Reading, rows: IntArray) -> None:
    features = {stream: values.astype(np.float16) for stream, values in reading.features.items()}
    np.savez(folder / "scores.npz", allow_pickle=False, **reading.scores)
    np.savez(folder / "features.npz", allow_pickle=False, **features)
    np.save(folder / "rows.npy", np.c_[rows, reading.folds])


def load_reading(folders: Iterable[Path], split: IntArray) -> tuple[Reading, IntArray]:
    """What several branches made of the same photos, and those photos' rows, in order.

    Format 1 stored the rows of the `split` alone, and only the features' mean over the views.
    """
    scores: Scores = {}
    features: dict[str, FloatArray] = {}
    for folder in folders:
        noted = folder / "rows.npy"
        rows, folds = np.load(noted).T if noted.exists() else (split, 0 * split)
        order = np.argsort(rows)
        for merged, name in ((scores, "scores.npz"), (features, "features.npz")):
            with np.load(folder / name) as arrays:
                merged |= {key: values[order] for key, values in arrays.items()}
    for stream, values in features.items():
        if values.ndim == 2:
            features[stream] = values[:, None].repeat(next(iter(scores.values())).shape[1], axis=1)
    return Reading(scores, features, folds[order]), rows[order]
