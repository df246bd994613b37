"""95% intervals of means over events, and of their paired differences.

Clopper and Pearson's interval, extended to weighted means: each end is a quantile of a beta
distribution, after one more item that goes against the estimate. See docs/methods.md.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.evaluation.metrics import Truth
from os2e.evaluation.summary import Interval

_TAIL = 0.025
_SMALL_CLASS = 10
"""Up to this size, a class's own spread is too unreliable to give its variance."""


class Estimate(NamedTuple):
    """A metric that is a mean over events, in [0, 1], with what its interval needs."""

    value: float
    influence: FloatArray
    """Each item's part in the error, to first order. The squares sum to the variance: (items,)."""
    weights: FloatArray
    """Each item's share of the mean: (items,)."""
    error_cost: int = 1
    """What one bad item takes from the mean, as a multiple of its weight."""

    def complement(self) -> "Estimate":
        """The estimate of 1 minus this quantity."""
        return self._replace(value=1 - self.value, influence=-self.influence)


def intervals(scores: FloatArray, truth: Truth) -> dict[str, Interval]:
    """The 95% intervals of "mean_accuracy" and "map", from scores (photos, events)."""
    return {name: interval(each) for name, each in estimates(scores, truth).items()}


def estimates(scores: FloatArray, truth: Truth) -> dict[str, list[Estimate]]:
    """The estimates of "mean_accuracy" and "map", from scores (photos, events)."""
    events = truth.ranked_events
    positive = truth.labels[:, None] == events
    maps = map_estimates([scores[:, e] for e in events], positive, ~positive)
    return {
        "mean_accuracy": accuracy_estimates(scores.argmax(axis=1) == truth.labels, truth.labels),
        # A photo taken for another event lowers two APs: its own event's and the other's.
        "map": [each._replace(error_cost=2) for each in maps],
    }


def interval(estimates: Iterable[Estimate]) -> Interval:
    """The smallest interval that holds the 95% interval of each estimate of one quantity."""
    ends = [(_lower(e), 1 - _lower(e.complement())) for e in estimates]
    return float(np.min(ends)), float(np.max(ends))


def paired_interval(first: Iterable[Estimate], second: Iterable[Estimate]) -> Interval:
    """The 95% interval of the second quantity minus the first, measured on the same items."""
    low, high = interval(
        Estimate(  # from [-1, 1] to [0, 1]
            value=(1 + after.value - before.value) / 2,
            influence=(after.influence - before.influence) / 2,
            weights=np.maximum(before.weights, after.weights),
            error_cost=before.error_cost,
        )
        for before, after in zip(first, second, strict=True)
    )
    return 2 * low - 1, 2 * high - 1


def accuracy_estimates(right: BoolArray | FloatArray, labels: IntArray) -> list[Estimate]:
    """Mean per-class accuracy. `right` is (photos,), and may be a mean over several models."""
    _, events, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    accuracies = np.bincount(events, weights=right) / sizes
    value, weights = float(accuracies.mean()), 1 / (len(sizes) * sizes[events])
    return [Estimate(value, weights * (right - _centre(accuracies, sizes, value)[events]), weights)]


def map_estimates(
    scores: Sequence[FloatArray], positive: BoolArray, negative: BoolArray
) -> list[Estimate]:
    """The mAP as reported, and again with each positive left out of its own precision.

    The first is biased upward, by more than its standard error if there are many small classes.
    The second errs a little low. `scores` has an (items,) array for each event, and the masks are
    (items, events). An item in neither mask does not count for that event.
    """
    return [_map_estimate(scores, positive, negative, leave_out) for leave_out in (False, True)]


def _map_estimate(
    scores: Sequence[FloatArray], positive: BoolArray, negative: BoolArray, leave_out: bool
) -> Estimate:
    influence, weights = np.zeros((2, len(positive)))
    rows = [np.flatnonzero(column) for column in positive.T]
    aps = np.zeros(len(rows))
    for event, (column, hits, others) in enumerate(zip(scores, rows, negative.T, strict=True)):
        aps[event], of_hits, of_others = _ap_influence(column[hits], column[others], leave_out)
        influence[hits] += of_hits
        influence[others] += of_others
        weights[hits] += 1 / len(hits)
    value, sizes = float(aps.mean()), positive.sum(axis=0)
    for hits, offset in zip(rows, (aps - _centre(aps, sizes, value)) / sizes, strict=True):
        influence[hits] += offset
    return Estimate(max(value, 0), influence / len(rows), weights / len(rows))


def _ap_influence(
    positives: FloatArray, negatives: FloatArray, leave_out: bool
) -> tuple[float, FloatArray, FloatArray]:
    """One event's AP from its items' scores, and each positive's and negative's influence on it."""
    thresholds, size = np.sort(positives), len(positives)
    # An item is retrieved at this many of the thresholds, counting from the lowest.
    of_positive, of_negative = (thresholds.searchsorted(s, "right") for s in (positives, negatives))
    hits, alarms = (
        len(levels) - np.bincount(levels, minlength=size).cumsum()[:size]
        for levels in (of_positive, of_negative)
    )
    retrieved = np.maximum(hits + alarms - leave_out, 1)
    precision = 1 - alarms / retrieved
    # A positive raises the precision at each threshold that it passes, and a negative lowers it.
    gain = np.r_[0, ((1 - precision) / retrieved).cumsum()]
    loss = np.r_[0, (precision / retrieved).cumsum()][of_negative]
    if leave_out and hits[-1] == alarms[-1] == 1:
        # A positive ranked first has a precision of 0/0, taken as 1. That flatters it about as
        # often as a positive comes second to a negative, so this one pays it back.
        precision[-1] = -1
    credit = precision[of_positive - 1] + gain[of_positive - leave_out]
    usual_loss = _centre(loss.mean(), len(loss), 0) if len(loss) else 0
    return float(precision.mean()), (credit - credit.mean()) / size, (usual_loss - loss) / size


def _centre(means: FloatArray, sizes: IntArray | int, overall: float) -> FloatArray:
    """What each class's spread is measured from: its mean, or if it is small, the overall mean."""
    return np.asarray(means + (overall - means) * np.minimum(_SMALL_CLASS / sizes, 1))


def _lower(estimate: Estimate) -> float:
    """The interval's lower end. For k of n equally weighted items it is Clopper and Pearson's."""
    value, influence, weights, error_cost = estimate
    heaviest = error_cost * weights.max()
    # The heaviest items, in effect `peers` of them, are joined by one more that scores 0.
    # It takes a Beta(1, peers) share of their part of the value.
    peers = error_cost * np.square(weights / heaviest).sum()
    their_mean = np.clip(value + weights @ influence / (weights @ weights), 0, 1)
    drop = their_mean * heaviest * peers / (peers + 1)
    mean = value - drop
    if mean < 1e-12:
        return 0.0
    variance = np.square(influence).sum() / ((1 + heaviest) * (1 + 2 * heaviest))
    variance += drop**2 * peers / (peers + 2)
    size = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * size, (1 - mean) * size, _TAIL)) if size > 0 else 0.0
