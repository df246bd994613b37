"""Compare two runs on the test photos that they share."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from os2e.arrays import FloatArray, IntArray
from os2e.evaluation import metrics
from os2e.evaluation.intervals import estimates, paired_interval
from os2e.evaluation.summary import Interval
from os2e.records import Record

TEST_SCORES = "test-scores.npz"
Key = tuple[Hashable, int]


@dataclass(frozen=True)
class StoredScores:
    """The base of the dataclasses of arrays that a run keeps in its TEST_SCORES file."""

    def save(self, path: Path) -> None:
        """Write the fields to a compressed .npz file."""
        np.savez_compressed(path, **asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with np.load(path) as arrays:
            return cls(**arrays)


def rows_by_key(keys: Iterable[Hashable]) -> dict[Key, int]:
    """Map each (key, occurrence) to its row, so that repeated keys stay distinct."""
    seen: Counter[Hashable] = Counter()
    found = {}
    for row, key in enumerate(keys):
        found[key, seen[key]] = row
        seen[key] += 1
    return found


@dataclass(frozen=True)
class Answers(StoredScores):
    """A model's probabilities on its test photos."""

    photos: NDArray[np.str_]
    """Each photo's content digest and event: (photos,)."""
    probabilities: FloatArray
    labels: IntArray
    background: IntArray
    """The class that stays out of mAP, if there is one: (0,) or (1,)."""

    def on(self, rows: list[int]) -> tuple[FloatArray, metrics.Truth]:
        """The probabilities and the ground truth of these rows alone."""
        return self.probabilities[rows], metrics.Truth(self.labels[rows], *self.background.tolist())


class Change(Record):
    """The difference in one metric between two runs, with its confidence interval."""

    value: float
    interval: Interval
    """95%, paired: it follows the items on which the two runs differ."""


class Difference(Record):
    """How a second run's metrics differ from a first's, on the test items that they share."""

    same_test_set: bool
    shared_photos: int
    """How many test items have the same content and the same label in both runs."""
    changes: dict[str, Change]
    """By metric, on the shared photos; empty if there are none."""


def difference(first: Answers, second: Answers) -> Difference:
    """The second run's metrics minus the first's, on the photos that they share."""
    ours, theirs = rows_by_key(first.photos.tolist()), rows_by_key(second.photos.tolist())
    shared = [photo for photo in ours if photo in theirs]
    changes = {}
    if shared:
        before, after = first.on([ours[p] for p in shared]), second.on([theirs[p] for p in shared])
        old, new = (truth.figures(scores).model_dump() for scores, truth in (before, after))
        olds, news = estimates(*before), estimates(*after)
        changes = {
            name: Change(
                value=new[name] - old[name], interval=paired_interval(olds[name], news[name])
            )
            for name in olds
        }
    same = len(ours) == len(theirs) == len(shared)
    return Difference(same_test_set=same, shared_photos=len(shared), changes=changes)
