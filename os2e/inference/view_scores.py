"""What the networks made of some photos, view by view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.inference.fusion import Fusion
from os2e.inference.rejection import affinity
from os2e.transfer.members import Scores


@dataclass(frozen=True)
class ViewScores:
    """Each member's scores and each stream's features. A view that was not run holds NaN."""

    scores: Scores
    features: dict[str, FloatArray]
    """Each stream's source features: (photos, views, features)."""
    folds: IntArray
    """Which fit scored each photo: (photos,)."""
    rows: IntArray
    """Each photo's place in its dataset or batch, in rising order: (photos,)."""
    prototypes: Mapping[str, FloatArray] = field(default_factory=dict)
    """Each stream's, from the photos that each fit trained on: (folds, events, features)."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, photos: IntArray | BoolArray) -> Self:
        scores, features = (
            {name: values[photos] for name, values in arrays.items()}
            for arrays in (self.scores, self.features)
        )
        return type(self)(scores, features, self.folds[photos], self.rows[photos], self.prototypes)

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

    @classmethod
    def merged(cls, branches: Sequence[Self]) -> Self:
        """What several branches made of the same photos."""
        scores = {name: each for branch in branches for name, each in branch.scores.items()}
        features = {name: each for branch in branches for name, each in branch.features.items()}
        return replace(branches[0], scores=scores, features=features)

    @classmethod
    def concatenated(cls, parts: Sequence[Self]) -> Self:
        """What one branch made of several sets of photos, which may be none."""
        if not (parts := [part for part in parts if len(part)]):
            return cls({}, {}, none := np.empty(0, dtype=np.int64), none)
        scores, features = (
            {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
            for arrays in ([part.scores for part in parts], [part.features for part in parts])
        )
        folds, rows = np.hstack([(part.folds, part.rows) for part in parts])
        return cls(scores, features, folds, rows)[np.argsort(rows)]

    def save(self, folder: Path) -> None:
        """Write all but the prototypes into a folder, the features in half precision."""
        features = {stream: values.astype(np.float16) for stream, values in self.features.items()}
        np.savez(folder / "scores.npz", allow_pickle=False, **self.scores)
        np.savez(folder / "features.npz", allow_pickle=False, **features)
        np.save(folder / "rows.npy", [self.folds, self.rows])

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote."""
        with np.load(folder / "scores.npz") as scores, np.load(folder / "features.npz") as features:
            return cls(dict(scores), dict(features), *np.load(folder / "rows.npy"))
