"""Choose, on held-out photos, the views and members worth running, and their weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from os2e.arrays import FloatArray, IntArray
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.transfer.calibration import balanced_accuracy, balanced_weights, cautious_targets, log_of
from os2e.transfer.members import PROBE, Scores, kind_of, stream_of

T = TypeVar("T")
_WORTH_A_PASS = 0.005
"""The share of the log-loss that a view or a stream must save: each costs a pass of a trunk."""
_WORTH_A_HEAD = 1.0
"""The nats that a member must save over all photos, as Akaike asks of any parameter."""


class WeightedFusion(NamedTuple):
    """A fusion, and its penalised log-loss on the held-out photos."""

    fusion: Fusion
    loss: float


def fit_fusion(
    held_out: Scores, labels: IntArray, ridge: float, views: list[int] | None = None
) -> WeightedFusion:
    """Non-negative weights on the members' log-probabilities, with the least log-loss."""
    plain = equal_fusion(list(held_out), views)
    members = log_of(np.stack([plain.over_views(s) for s in held_out.values()], axis=-1))
    targets = cautious_targets(labels, members.shape[1])
    importance = balanced_weights(labels)[:, None]

    def loss(weights: FloatArray) -> tuple[float, FloatArray]:
        fused = log_softmax(members @ weights, axis=1)
        slope = np.tensordot(importance * (np.exp(fused) - targets), members, axes=2)
        value = -(importance * targets * fused).sum() + ridge / 2 * weights @ weights
        return float(value), slope + ridge * weights

    count = len(held_out)
    best = scipy.optimize.minimize(loss, [1 / count] * count, jac=True, bounds=[(0, None)] * count)
    weights = {name: w for name, w in zip(held_out, best.x.tolist(), strict=True) if w > 0}
    if not weights:  # no member beats chance on these photos, so they favour none
        return WeightedFusion(plain, best.fun)
    return WeightedFusion(Fusion(pooling="geometric", weights=weights, views=views), best.fun)


def lean_fusion(
    held_out: Scores, labels: IntArray, ridge: float, views: Sequence[int] | None = None
) -> WeightedFusion:
    """`fit_fusion`, without the streams, views and members that add too little."""
    members = list(held_out)
    kept = list(views or range(held_out[members[0]].shape[1]))

    def of(members: list[str], views: list[int]) -> WeightedFusion:
        return fit_fusion({member: held_out[member] for member in members}, labels, ridge, views)

    def within(streams: list[str]) -> list[str]:
        return [member for member in members if stream_of(member) in streams]

    slack = max(_WORTH_A_PASS * of(members, kept).loss, _WORTH_A_HEAD)
    streams = list(dict.fromkeys(map(stream_of, members)))
    members = within(_pruned(streams, lambda some: of(within(some), kept).loss, slack))
    kept = _pruned(kept, lambda some: of(members, some).loss, slack)
    return of(_pruned(members, lambda some: of(some, kept).loss, _WORTH_A_HEAD), kept)


def guarded_fusion(
    held_out: Scores, labels: IntArray, ridge: float, *, prune: bool = True
) -> Fusion:
    """The fitted fusion, lean if `prune`; or one member, if a frozen probe errs less."""

    def accuracy(fusion: Fusion) -> float:
        return balanced_accuracy(fusion.logits(held_out), labels)

    fusion = (lean_fusion if prune else fit_fusion)(held_out, labels, ridge).fusion
    if all(accuracy(probe) <= accuracy(fusion) for probe in probes_of(held_out)):
        return fusion
    return max(
        [equal_fusion([m]) for m in held_out] if prune else probes_of(held_out), key=accuracy
    )


def probes_of(scores: Scores) -> list[Fusion]:
    """Each stream's frozen probe by itself."""
    return [equal_fusion([member]) for member in scores if kind_of(member) == PROBE]


def _pruned(parts: list[T], loss: Callable[[list[T]], float], slack: float) -> list[T]:
    """Drop the least useful part, and the next, while the loss stays within `slack` of its best."""
    limit = loss(parts) + slack
    while len(parts) > 1:
        shorter = [[other for other in parts if other != part] for part in parts]
        losses = [loss(some) for some in shorter]
        if min(losses) > limit:
            break
        parts, limit = shorter[int(np.argmin(losses))], min(limit, min(losses) + slack)
    return parts
