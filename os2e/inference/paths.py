"""From scores to an answer: by an early exit after one view, or by all that the model has."""

from typing import Literal, NamedTuple

import numpy as np

from os2e.arrays import BoolArray, FloatArray
from os2e.inference.fusion import Fusion
from os2e.inference.rejection import Rejection
from os2e.inference.view_scores import ViewScores
from os2e.records import Record


class Decisions(NamedTuple):
    """What a model says of some photos."""

    probabilities: FloatArray
    """(photos, events), given that each photo shows one of them."""
    shown: FloatArray
    """The same, but flattened for the photos that are out of distribution."""
    out_of_distribution: BoolArray
    in_distribution_score: FloatArray


class InferencePath(Record):
    """Some members and views, fused, with the threshold for "none of these" that suits them."""

    fusion: Fusion
    rejection: Rejection | None

    def decisions(self, scored: ViewScores, probabilities: FloatArray | None = None) -> Decisions:
        """What this path says of the photos. Better `probabilities` may stand in for its own."""
        if probabilities is None:
            probabilities = self.fusion.probabilities(scored.scores)
        if not (rejection := self.rejection):
            zeros = np.zeros(len(scored))
            return Decisions(probabilities, probabilities.copy(), zeros < 0, zeros)
        scores = rejection.score(scored.cues(self.fusion))
        shown = rejection.flattened(probabilities, scores)
        return Decisions(probabilities, shown, scores < rejection.threshold, scores)


class ExitRule(Record):
    """When the early exit's answer stands."""

    threshold: float
    """How sure it must be of the closest event."""
    against: Literal["runner-up", "all"] = "runner-up"
    """The other events whose probabilities that share is taken of."""
    known_from: float | None = None
    """The in-distribution score that it must reach too. By default the exit's own threshold."""
    unknown_below: float | None = None
    """Under this in-distribution score, "none of these" stands."""

    def settles(self, early: Decisions) -> BoolArray:
        """Which photos need no more."""
        ranked, scores = np.sort(early.probabilities, axis=1), early.in_distribution_score
        rivals = ranked[:, -2:] if self.against == "runner-up" else ranked
        sure = (ranked[:, -1] / rivals.sum(axis=1) >= self.threshold) & ~early.out_of_distribution
        if self.known_from is not None:
            sure &= scores >= self.known_from
        return np.asarray(
            sure if self.unknown_below is None else sure | (scores < self.unknown_below)
        )


class Cascade(NamedTuple):
    """A short path for every photo, and the full one for those that it leaves in doubt."""

    full: InferencePath
    early_exit: tuple[InferencePath, ExitRule] | None = None

    @property
    def paths(self) -> list[InferencePath]:
        """In the order in which they are taken."""
        return [self.early_exit[0], self.full] if self.early_exit else [self.full]

    def in_doubt(self, scored: ViewScores) -> BoolArray:
        """Which photos need the full path."""
        if not self.early_exit:
            return np.ones(len(scored), dtype=bool)
        path, rule = self.early_exit
        return ~rule.settles(path.decisions(scored))

    def decisions(self, scored: ViewScores) -> Decisions:
        """What is said of each photo by the path that it takes."""
        if not self.early_exit:
            return self.full.decisions(scored)
        path, rule = self.early_exit
        decisions = path.decisions(scored)
        if (doubted := ~rule.settles(decisions)).any():
            for first, second in zip(decisions, self.full.decisions(scored[doubted]), strict=True):
                first[doubted] = second
        return decisions
