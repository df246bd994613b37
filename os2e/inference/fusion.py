"""Fuse scores over crops, streams and regimes (eq. 10 and 11)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, softmax

from os2e.arrays import FloatArray, IntArray
from os2e.inference.calibration import balanced_weights, cautious_targets, fit_temperature, log_of
from os2e.inference.members import PROBE, Scores, kind_of, stream_of
from os2e.records import Record

_NEGLIGIBLE = 0.02
"""A member with less than this share of the weight is not worth running."""


class Fusion(Record):
    pooling: Literal["arithmetic", "geometric"]
    weights: dict[str, float]
    temperature: float = 1.0

    @property
    def streams(self) -> list[str]:
        """The streams that have a say."""
        return list(dict.fromkeys(stream_of(member) for member in self.weights))

    def logits(self, scores: Scores) -> FloatArray:
        """Members' (photos, views, events) -> (photos, events)."""
        members = np.stack([scores[member].mean(axis=1) for member in self.weights], axis=-1)
        weights = np.array(list(self.weights.values()))
        arithmetic = self.pooling == "arithmetic"
        pooled = log_of(members @ weights) if arithmetic else log_of(members) @ weights
        return np.asarray(pooled / self.temperature)

    def probabilities(self, scores: Scores) -> FloatArray:
        return np.asarray(softmax(self.logits(scores), axis=1))

    def calibrated(self, held_out: Scores, labels: IntArray) -> "Fusion":
        factor, _ = fit_temperature(self.logits(held_out), labels)
        return self.model_copy(update={"temperature": self.temperature * factor})


def equal_fusion(members: Sequence[str]) -> Fusion:
    """The paper's: the mean of the members' probabilities."""
    return Fusion(pooling="arithmetic", weights=dict.fromkeys(members, 1 / len(members)))


def fitted_fusion(held_out: Scores, labels: IntArray, ridge: float) -> Fusion:
    """Non-negative weights on the members' log-probabilities, with the least held-out log-loss."""
    logs = {member: log_of(scores.mean(axis=1)) for member, scores in held_out.items()}
    weights = _least_loss(logs, labels, ridge)
    total = sum(weights.values())
    if total == 0:  # no member beats chance on these photos, so they favour none
        return equal_fusion(list(held_out))
    floor = min(_NEGLIGIBLE * total, max(weights.values()))
    useful = {member: logs[member] for member, weight in weights.items() if weight >= floor}
    return Fusion(pooling="geometric", weights=_least_loss(useful, labels, ridge))


def guarded_fusion(held_out: Scores, labels: IntArray, ridge: float) -> Fusion:
    """The fitted fusion, unless a frozen probe alone makes fewer errors on the held-out photos."""
    candidates = [fitted_fusion(held_out, labels, ridge)]
    candidates += [equal_fusion([name]) for name in held_out if kind_of(name) == PROBE]

    def accuracy(fusion: Fusion) -> float:
        right = fusion.logits(held_out).argmax(axis=1) == labels
        return round(float(np.average(right, weights=balanced_weights(labels))), 9)

    return max(candidates, key=accuracy)


def _least_loss(logs: dict[str, FloatArray], labels: IntArray, ridge: float) -> dict[str, float]:
    members = np.stack(list(logs.values()), axis=-1)
    targets = cautious_targets(labels, members.shape[1])
    importance = balanced_weights(labels)[:, None]

    def loss(weights: FloatArray) -> tuple[float, FloatArray]:
        fused = log_softmax(members @ weights, axis=1)
        slope = np.einsum("pe,pem->m", importance * (np.exp(fused) - targets), members)
        value = -(importance * targets * fused).sum() + ridge / 2 * weights @ weights
        return float(value), slope + ridge * weights

    start = np.full(len(logs), 1 / len(logs))
    best = scipy.optimize.minimize(loss, start, jac=True, bounds=[(0, None)] * len(logs))
    return dict(zip(logs, best.x.tolist(), strict=True))
