"""From a reading to an answer: by a glance at one view, or by all that the model has."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from os2e.arrays import BoolArray, FloatArray
from os2e.inference.fusion import Fusion
from os2e.inference.readings import Reading
from os2e.inference.rejection import Rejection
from os2e.records import Record


class Verdicts(NamedTuple):
    probabilities: FloatArray
    """(photos, events)"""
    unfamiliar: BoolArray


class Route(Record):
    fusion: Fusion
    rejection: Rejection | None

    def verdicts(self, reading: Reading) -> Verdicts:
        logits = self.fusion.logits(reading.scores)
        unfamiliar = np.zeros(len(reading), dtype=bool)
        if self.rejection:
            unfamiliar = self.rejection.rejects(logits, reading.affinities(self.fusion))
        return Verdicts(softmax(logits, axis=1), unfamiliar)


class Cascade(NamedTuple):
    """A glance at every photo, and the full route for those that it leaves in doubt."""

    full: Route
    glance: Route | None = None
    sure: float = 1.0
    """The probability at which the glance's answer stands."""

    def in_doubt(self, reading: Reading) -> BoolArray:
        """Only the full route turns photos away, so that its threshold keeps its promise."""
        if not self.glance:
            return np.ones(len(reading), dtype=bool)
        probabilities, unfamiliar = self.glance.verdicts(reading)
        return np.asarray(unfamiliar | (probabilities.max(axis=1) < self.sure))

    def verdicts(self, reading: Reading) -> Verdicts:
        if not self.glance:
            return self.full.verdicts(reading)
        verdicts = self.glance.verdicts(reading)
        if (doubted := self.in_doubt(reading)).any():
            for first, second in zip(verdicts, self.full.verdicts(reading[doubted]), strict=True):
                first[doubted] = second
        return verdicts
