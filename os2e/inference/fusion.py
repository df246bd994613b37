"""Fuse scores over crops, streams and regimes (eq. 10 and 11)."""

from collections.abc import Sequence, Sized
from typing import Literal

import numpy as np
from scipy.special import softmax

from os2e.arrays import FloatArray, IntArray
from os2e.inference.calibration import fit_temperature, log_of
from os2e.inference.members import Scores, stream_of
from os2e.records import Record


class Fusion(Record):
    pooling: Literal["arithmetic", "geometric"]
    weights: dict[str, float]
    temperature: float = 1.0
    views: list[int] | None = None
    """The places of the views that count, among the inference views. None is all of them."""

    @property
    def streams(self) -> list[str]:
        """The streams that have a say."""
        return list(dict.fromkeys(stream_of(member) for member in self.weights))

    def members_of(self, stream: str) -> list[str]:
        return [member for member in self.weights if stream_of(member) == stream]

    def places(self, all_views: Sized) -> list[int]:
        return self.views or list(range(len(all_views)))

    def over_views(self, values: FloatArray) -> FloatArray:
        """(photos, views, values) -> (photos, values)."""
        return np.asarray(values[:, self.views or slice(None)].mean(axis=1, dtype=np.float32))

    def logits(self, scores: Scores) -> FloatArray:
        """Members' (photos, views, events) -> (photos, events)."""
        members = np.stack([self.over_views(scores[member]) for member in self.weights], axis=-1)
        weights = np.array(list(self.weights.values()))
        arithmetic = self.pooling == "arithmetic"
        pooled = log_of(members @ weights) if arithmetic else log_of(members) @ weights
        return np.asarray(pooled / self.temperature)

    def probabilities(self, scores: Scores) -> FloatArray:
        return np.asarray(softmax(self.logits(scores), axis=1))

    def calibrated(self, held_out: Scores, labels: IntArray) -> "Fusion":
        factor, _ = fit_temperature(self.logits(held_out), labels)
        return self.model_copy(update={"temperature": self.temperature * factor})


def equal_fusion(members: Sequence[str], views: list[int] | None = None) -> Fusion:
    """The paper's: the mean of the members' probabilities."""
    weights = dict.fromkeys(members, 1 / len(members))
    return Fusion(pooling="arithmetic", weights=weights, views=views)
