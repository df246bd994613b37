"""Make a shortcut earn its place: try it against the exact path on held-out photos."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.inference.paths import Decisions, ExitRule, InferencePath
from os2e.inference.recogniser_bundle import Trial
from os2e.inference.view_scores import ViewScores
from os2e.transfer.calibration import CHANCE, balanced_accuracy, balanced_weights

MIN_PHOTOS = 50
"""Fewer could not tell a harmful shortcut from a harmless one."""
_MORE_ERRORS = 8
"""A loss, as a share of the exact path's errors, may be this many times `max_loss`."""
_THRESHOLDS = (0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6)
_FEW_PHOTOS = 0.05
"""A lower threshold is not worth its risk unless it settles this share of the photos more."""
_ATYPICAL = 0.1
"""The share of known photos, least typical first, that the early exit may not vouch for."""
_SCORE_MARGIN = 1.0


@dataclass(frozen=True)
class Validator:
    """Decides whether a shortcut's answers are as good as the exact path's."""

    exact: FloatArray
    """The exact path's probabilities: (photos, events)."""
    labels: IntArray
    floor: float
    """The best frozen probe's accuracy, which no shortcut may take the model below."""
    max_loss: float
    """Of the accuracy."""

    def trial(self, shortcut: str, probabilities: FloatArray) -> Trial:
        """The verdict on a shortcut that gives these probabilities: (photos, events)."""
        shares, photos = (
            balanced_weights(self.labels) / len(self.labels),
            np.arange(len(self.labels)),
        )
        before, after = self.exact.argmax(axis=1), probabilities.argmax(axis=1)
        allowed = self.max_loss * min(1, _MORE_ERRORS * shares @ (1 - self.exact[photos, before]))
        expected = shares @ (self.exact[photos, before] - self.exact[photos, after])
        observed = shares * ((before == self.labels) * 1.0 - (after == self.labels))
        exact, accuracy = (balanced_accuracy(p, self.labels) for p in (self.exact, probabilities))
        holds = (
            expected <= allowed
            and observed.sum() <= allowed + CHANCE * np.linalg.norm(observed)
            and accuracy >= min(exact, self.floor)
        )
        return Trial(
            shortcut=shortcut,
            kept=holds,
            photos=len(photos),
            exact_accuracy=exact,
            accuracy=accuracy,
            same_answers=np.mean(before == after),
            expected_loss=expected,
        )

    def earliest_exit(
        self, full: InferencePath, early: InferencePath, scored: ViewScores
    ) -> tuple[ExitRule | None, Trial]:
        """The rule to stop by, if accuracy holds at any threshold, and its trial."""
        whole, short = full.decisions(scored), early.decisions(scored)
        bounds, passed = _score_bounds(early, short, whole), []
        for threshold in _THRESHOLDS:
            settled = (rule := ExitRule(threshold=threshold, **bounds)).settles(short)
            mixed = np.where(settled[:, None], short.probabilities, whole.probabilities)
            trial = self.trial(f"early exit at {threshold:.0%}", mixed)
            trial = trial.model_copy(update={"settled": float(settled.mean())})
            if not trial.kept:
                break
            passed.append((rule, trial, settled.mean()))
        worthwhile = (each[:2] for each in passed if each[2] >= passed[-1][2] - _FEW_PHOTOS)
        return next(worthwhile, (None, trial))


def _score_bounds(early: InferencePath, short: Decisions, whole: Decisions) -> dict[str, Any]:
    """Between these in-distribution scores, the full path says whether a photo shows an event."""
    if not early.rejection:
        return {}
    scores = short.in_distribution_score
    lowest = scores[~whole.out_of_distribution].min(initial=early.rejection.threshold)
    return {
        "known_from": min(
            np.quantile(scores, _ATYPICAL), early.rejection.threshold + 2 * _SCORE_MARGIN
        ),
        "unknown_below": lowest - _SCORE_MARGIN,
    }
