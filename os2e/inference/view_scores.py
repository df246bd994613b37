"""What the networks made of some photos, view by view."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import log_softmax

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.inference.cues import EventStatistics
from os2e.inference.fusion import Fusion
from os2e.inference.rejection import CONFIDENCE, Cues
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
    statistics: Mapping[str, Sequence[EventStatistics]] = field(default_factory=dict)
    """Each stream's, by fold, from the photos that the fold's fit trained on."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, photos: IntArray | BoolArray) -> Self:
        scores, features = (
            {name: values[photos] for name, values in arrays.items()}
            for arrays in (self.scores, self.features)
        )
        return type(self)(scores, features, self.folds[photos], self.rows[photos], self.statistics)

    def cues(self, fusion: Fusion) -> Cues:
        """What the streams with a say tell of whether each photo shows any of the events."""
        logs = log_softmax(fusion.logits(self.scores), axis=1)
        found, closest = {CONFIDENCE: logs.max(axis=1)}, logs.argmax(axis=1)
        for stream in fusion.streams:
            features = fusion.over_views(self.features[stream])
            for fold in np.unique(self.folds):
                own = self.folds == fold
                cues = self.statistics[stream][fold].cues(features[own], closest[own])
                for name, values in cues.items():
                    found.setdefault(f"{stream}/{name}", np.empty(len(self)))[own] = values
        return found

    def spread(self, places: Sequence[int], views: int) -> Self:
        """The same, with its views at these places among so many."""

        def spread(values: FloatArray) -> FloatArray:
            every = np.full((len(values), views, values.shape[2]), np.nan, dtype=values.dtype)
            every[:, places] = values
            return every

        scores, features = (
            {name: spread(values) for name, values in arrays.items()}
            for arrays in (self.scores, self.features)
        )
        return replace(self, scores=scores, features=features)

    @classmethod
    def merged(cls, branches: Sequence[Self], needed: Collection[str] = ()) -> Self:
        """What several branches made of the same photos.

        One that was stopped at its trial scored fewer. It is left out unless a member of it is
        `needed`, and then the other photos are.
        """
        fewer = [branch for branch in branches if not branch.scores.keys().isdisjoint(needed)]
        rows = min([*fewer, branches[0]], key=len).rows
        kept = [each[np.isin(each.rows, rows)] for each in branches if len(each) >= len(rows)]
        scores = {name: each for branch in kept for name, each in branch.scores.items()}
        features = {name: each for branch in kept for name, each in branch.features.items()}
        return replace(kept[0], scores=scores, features=features)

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
        """Write all but the statistics into a folder, the features in half precision."""
        features = {stream: values.astype(np.float16) for stream, values in self.features.items()}
        np.savez(folder / "scores.npz", allow_pickle=False, **self.scores)
        np.savez(folder / "features.npz", allow_pickle=False, **features)
        np.save(folder / "rows.npy", [self.folds, self.rows])

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote."""
        with np.load(folder / "scores.npz") as scores, np.load(folder / "features.npz") as features:
            return cls(dict(scores), dict(features), *np.load(folder / "rows.npy"))
