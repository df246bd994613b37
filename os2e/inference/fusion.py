"""Fuse scores over crops, streams and regimes (eq. 10 and 11)."""

from collections.abc import Sequence, Sized
from typing import Literal

import numpy as np
from scipy.special import softmax

from os2e.arrays import FloatArray, IntArray
from os2e.records import Record
from os2e.transfer.calibration import fit_temperature, log_of
from os2e.transfer.members import Scores, mean_over_views, stream_of


class Fusion(Record):
    """A weighted ensemble of members: pools their probabilities, then applies a temperature."""

    pooling: Literal["arithmetic", "geometric"]
    weights: dict[str, float]
    temperature: float = 1.0
    views: list[int] | None = None
    """The indices of the inference views to use, or None for all of them."""

    @property
    def streams(self) -> list[str]:
        """The streams with a member in the ensemble."""
        return list(dict.fromkeys(stream_of(member) for member in self.weights))

    def members_of(self, stream: str) -> list[str]:
        """The ensemble's members that belong to `stream`."""
        return [member for member in self.weights if stream_of(member) == stream]

    def places(self, all_views: Sized) -> list[int]:
        """The indices, among `all_views`, of the views that the ensemble uses."""
        return self.views or list(range(len(all_views)))

    def over_views(self, values: FloatArray) -> FloatArray:
        """Average over the ensemble's views: (photos, views, values) -> (photos, values)."""
        return mean_over_views(values, self.views)

    def logits(self, scores: Scores) -> FloatArray:
        """Fuse the members' probabilities (photos, views, events) into logits (photos, events)."""
        members = np.stack([self.over_views(scores[member]) for member in self.weights], axis=-1)
        weights = np.array(list(self.weights.values()))
        arithmetic = self.pooling == "arithmetic"
        pooled = log_of(members @ weights) if arithmetic else log_of(members) @ weights
        return np.asarray(pooled / self.temperature)

    def probabilities(self, scores: Scores) -> FloatArray:
        """The softmax of `logits`: (photos, events)."""
        return np.asarray(softmax(self.logits(scores), axis=1))

    def calibrated(self, held_out: Scores, labels: IntArray) -> "Fusion":
        """A copy with the temperature that minimises log-loss on the held-out photos."""
        factor, _ = fit_temperature(self.logits(held_out), labels)
        return self.model_copy(update={"temperature": self.temperature * factor})


def equal_fusion(members: Sequence[str], views: list[int] | None = None) -> Fusion:
    """The paper's fusion: the mean of the members' probabilities."""
    weights = dict.fromkeys(members, 1 / len(members))
    return Fusion(pooling="arithmetic", weights=weights, views=views)
