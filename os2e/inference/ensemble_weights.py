"""Choose, on held-out photos, the views and members worth running, and their weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from os2e.arrays import FloatArray, IntArray
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.transfer.calibration import (
    CHANCE,
    balanced_accuracy,
    balanced_weights,
    cautious_targets,
    errs_less,
    log_of,
    loses_less,
)
from os2e.transfer.members import FROZEN_KINDS, PROBE, Scores, kind_of, stream_of, views_run

T = TypeVar("T")
_WORTH_A_PASS = 0.005
"""The share of the log-loss that a view must save, as each costs a pass of a trunk."""
_WORTH_A_TOP = 1.0
"""The nats that a fine-tuned member must save over all photos, as Akaike asks of any parameter."""
_LEAST_SAY = 0.2
"""A stream's weight against the average stream's, for it to be worth its pass."""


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
    """`fit_fusion`, without the fine-tuned members, streams and views that add too little.

    Frozen members cost nothing to run, and choosing among them on few photos loses to keeping all.
    """
    run = {member: set(views_run(scores)) for member, scores in held_out.items()}
    kept = list(views or sorted(set().union(*run.values())))

    def of(members: list[str], views: list[int]) -> WeightedFusion:
        return fit_fusion({member: held_out[member] for member in members}, labels, ridge, views)

    def logits(members: list[str]) -> FloatArray:
        return of(members, kept).fusion.logits(held_out)

    members = [member for member in held_out if kind_of(member) in FROZEN_KINDS]
    if tuned := [member for member in held_out if member not in members]:
        tuned = _pruned(tuned, lambda some: of(members + some, kept).loss, _WORTH_A_TOP)
        if not members or _beats(logits(members + tuned), logits(members), labels):
            members += tuned
    weights = of(members, kept).fusion.weights
    least = _LEAST_SAY * sum(weights.values()) / len({*map(stream_of, weights)})
    members = [m for m in weights if _weight_of(stream_of(m), weights) >= least]

    def loss(views: list[int]) -> float:
        return of(members, views).loss if all(run[m] & {*views} for m in members) else np.inf

    return of(members, _pruned(kept, loss, max(_WORTH_A_PASS * loss(kept), _WORTH_A_TOP)))


def guarded_fusion(
    held_out: Scores, labels: IntArray, ridge: float, *, prune: bool = True
) -> Fusion:
    """The fitted fusion, lean if `prune`; or a frozen probe that errs less by more than chance."""
    best = (lean_fusion if prune else fit_fusion)(held_out, labels, ridge).fusion
    for probe in probes_of(held_out):
        if errs_less(probe.logits(held_out), best.logits(held_out), labels):
            best = probe
    return best


def probes_of(scores: Scores) -> list[Fusion]:
    """Each stream's frozen probe by itself."""
    return [equal_fusion([member]) for member in scores if kind_of(member) == PROBE]


def _beats(logits: FloatArray, rival: FloatArray, labels: IntArray) -> bool:
    errs_more = balanced_accuracy(logits, labels) < balanced_accuracy(rival, labels)
    return not errs_more and loses_less(logits, rival, labels, CHANCE)


def _weight_of(stream: str, weights: dict[str, float]) -> float:
    return sum(weight for member, weight in weights.items() if stream_of(member) == stream)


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
