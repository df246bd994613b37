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
_THRESHOLDS = (0.995, 0.99, 0.98, 0.97, 0.96, 0.95, 0.93, 0.9, 0.87, 0.84, 0.8, 0.75, 0.7, 0.6)
_DOUBTED_PHOTOS, _DOUBTED_SHARE = 80, 0.2
"""Few photos cannot show a small loss, so this many, or this share, take the full path anyway."""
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
        bounds, passed = _score_bounds(early, short, whole), None
        most = 1 - min(_DOUBTED_PHOTOS / len(scored), _DOUBTED_SHARE)
        for threshold in _THRESHOLDS:
            settled = (rule := ExitRule(threshold=threshold, **bounds)).settles(short)
            mixed = np.where(settled[:, None], short.probabilities, whole.probabilities)
            trial = self.trial(f"early exit at {100 * threshold:g}%", mixed)
            trial = trial.model_copy(update={"settled": float(settled.mean())})
            if not trial.kept or (passed and settled.mean() > most):
                break
            passed = rule, trial
        return passed or (None, trial)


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
