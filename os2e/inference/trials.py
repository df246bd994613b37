"""Make a shortcut earn its place: try it against the exact path on held-out photos."""

from dataclasses import dataclass

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.inference.paths import Cascade, InferencePath
from os2e.inference.recogniser_bundle import Trial
from os2e.inference.view_scores import ViewScores
from os2e.transfer.calibration import balanced_accuracy, balanced_weights

MIN_PHOTOS = 50
"""Fewer could not tell a harmful shortcut from a harmless one."""
_MAX_LOSS, _MAX_MORE_ERRORS = 0.0025, 0.02
"""Of the accuracy, and as a share of the exact path's errors."""
_CHANCE = 1.645
"""Standard errors that an observed loss may reach: one-sided, at 5%."""
_THRESHOLDS = (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5)
_FEW_PHOTOS = 0.1
"""A lower threshold is not worth its risk unless it settles this share of the photos more."""


@dataclass(frozen=True)
class Validator:
    """Decides whether a shortcut's answers are as good as the exact path's."""

    exact: FloatArray
    """The exact path's probabilities: (photos, events)."""
    labels: IntArray
    floor: float
    """The best frozen probe's accuracy, which no shortcut may take the model below."""

    def trial(self, shortcut: str, probabilities: FloatArray) -> Trial:
        """The verdict on a shortcut that gives these probabilities: (photos, events)."""
        shares, photos = (
            balanced_weights(self.labels) / len(self.labels),
            np.arange(len(self.labels)),
        )
        before, after = self.exact.argmax(axis=1), probabilities.argmax(axis=1)
        allowed = min(_MAX_LOSS, _MAX_MORE_ERRORS * shares @ (1 - self.exact[photos, before]))
        expected = shares @ (self.exact[photos, before] - self.exact[photos, after])
        observed = shares * ((before == self.labels) * 1.0 - (after == self.labels))
        exact, accuracy = (balanced_accuracy(p, self.labels) for p in (self.exact, probabilities))
        holds = (
            expected <= allowed
            and observed.sum() <= allowed + _CHANCE * np.linalg.norm(observed)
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
    ) -> tuple[float | None, Trial]:
        """The threshold to stop at, if accuracy holds at any, and its trial."""
        passed = []
        for threshold in _THRESHOLDS:
            cascade = Cascade(full, early, threshold)
            trial = self.trial(
                f"early exit at {threshold:.0%}", cascade.decisions(scored).probabilities
            )
            if not trial.kept:
                break
            passed.append((threshold, trial, cascade.in_doubt(scored).mean()))
        worthwhile = (each[:2] for each in passed if each[2] <= passed[-1][2] + _FEW_PHOTOS)
        return next(worthwhile, (None, trial))
