"""From scores to an answer: by an early exit after one view, or by all that the model has."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from os2e.arrays import BoolArray, FloatArray
from os2e.inference.fusion import Fusion
from os2e.inference.rejection import Rejection
from os2e.inference.view_scores import ViewScores
from os2e.records import Record


class Decisions(NamedTuple):
    """What a model says of some photos."""

    probabilities: FloatArray
    """(photos, events)"""
    out_of_distribution: BoolArray


class InferencePath(Record):
    """Some members and views, fused, with the threshold for "none of these" that suits them."""

    fusion: Fusion
    rejection: Rejection | None

    def decisions(self, scored: ViewScores) -> Decisions:
        """What this path says of the photos."""
        logits, rejected = self.fusion.logits(scored.scores), np.zeros(len(scored), dtype=bool)
        if self.rejection:
            rejected = self.rejection.rejects(logits, scored.affinities(self.fusion))
        return Decisions(softmax(logits, axis=1), rejected)


class Cascade(NamedTuple):
    """A short path for every photo, and the full one for those that it leaves in doubt."""

    full: InferencePath
    early_exit: InferencePath | None = None
    exit_threshold: float = 1.0
    """The probability at which the early exit's answer stands."""

    def in_doubt(self, scored: ViewScores) -> BoolArray:
        """Which photos need the full path. Only that turns any away, so its threshold holds."""
        if not self.early_exit:
            return np.ones(len(scored), dtype=bool)
        probabilities, rejected = self.early_exit.decisions(scored)
        return np.asarray(rejected | (probabilities.max(axis=1) < self.exit_threshold))

    def decisions(self, scored: ViewScores) -> Decisions:
        """What is said of each photo by the path that it takes."""
        if not self.early_exit:
            return self.full.decisions(scored)
        decisions = self.early_exit.decisions(scored)
        if (doubted := self.in_doubt(scored)).any():
            for first, second in zip(decisions, self.full.decisions(scored[doubted]), strict=True):
                first[doubted] = second
        return decisions
