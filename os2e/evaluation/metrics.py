"""Metrics on scores (photos, events). Events with no photo to judge them by are left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.evaluation.summary import Figures, Interval

_RESAMPLES = 1000


class Truth(NamedTuple):
    labels: IntArray
    background: int | None = None
    """The class that stays out of mAP."""

    @classmethod
    def of(cls, labels: IntArray, events: Sequence[str], background: str | None) -> "Truth":
        return cls(labels, None if background is None else events.index(background))

    @property
    def ranked_events(self) -> list[int]:
        present = np.unique(self.labels).tolist()
        return [event for event in present if event != self.background] or present

    def figures(self, scores: FloatArray) -> Figures:
        return Figures(
            mean_accuracy=mean_accuracy(scores, self.labels),
            map=mean_average_precision(scores, self),
        )


def confusion(scores: FloatArray, labels: IntArray) -> IntArray:
    """Counts, (true events, predicted events)."""
    events = scores.shape[1]
    return np.bincount(labels * events + scores.argmax(axis=1), minlength=events**2).reshape(
        events, -1
    )


def mean_accuracy(scores: FloatArray, labels: IntArray) -> float:
    """The mean over events of the share of their photos that are recognised."""
    counts = confusion(scores, labels)
    present = counts.sum(axis=1) > 0
    return float((counts.diagonal()[present] / counts.sum(axis=1)[present]).mean())


def top_k_accuracy(scores: FloatArray, labels: IntArray, k: int) -> float:
    """The share of photos whose event is among their `k` best."""
    best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return float((best == labels[:, None]).any(axis=1).mean())


def precision_recall(
    scores: FloatArray, positive: BoolArray, counts: IntArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Precision and recall at each distinct score of a positive photo, from the highest down.

    `scores` and `positive` are (photos,). `counts` (..., photos) says how often each photo occurs
    in each resample, and gives the results its leading axes.
    """
    counts = np.ones(len(scores), dtype=np.int64) if counts is None else counts
    order = np.argsort(-scores, kind="stable")
    ends = np.unique(np.searchsorted(-scores[order], -scores[positive], side="right"))
    starts, order = np.r_[0, ends[:-1]], order[: ends[-1]]
    ranked = counts[..., order]
    taken = np.add.reduceat(ranked, starts, axis=-1, dtype=np.int64).cumsum(axis=-1)
    hits = np.add.reduceat(ranked * positive[order], starts, axis=-1, dtype=np.int64).cumsum(
        axis=-1
    )
    return hits / np.maximum(taken, 1), hits / hits[..., -1:]


def average_precision(
    scores: FloatArray, positive: BoolArray, counts: IntArray | None = None
) -> FloatArray:
    """Not interpolated, like scikit-learn's. One value for each resample."""
    precision, recall = precision_recall(scores, positive, counts)
    return np.asarray((precision * np.diff(recall, prepend=0)).sum(axis=-1))


def chalearn_average_precision(scores: FloatArray, positive: BoolArray) -> float:
    """ChaLearn's: precision made monotone, then integrated over recall by the trapezoid rule."""
    hits = positive[np.argsort(-scores, kind="stable")].cumsum()
    envelope = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.trapezoid(np.r_[envelope[0], envelope], np.r_[0, hits / hits[-1]]))


def mean_average_precision(scores: FloatArray, truth: Truth) -> float:
    each = [average_precision(scores[:, e], truth.labels == e) for e in truth.ranked_events]
    return float(np.mean(each))


def calibration_error(probabilities: FloatArray, labels: IntArray, bins: int = 10) -> float:
    """The mean gap between the top probability and how often it is right, over equal-width bins."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == labels)
    binned = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), weights=gaps)
    return float(np.abs(binned).sum() / len(labels))


def resamples(labels: IntArray, seed: int = 0) -> IntArray:
    """Bootstrap counts that keep each event's size: (resamples, photos)."""
    rng = np.random.default_rng(seed)
    counts = np.zeros((_RESAMPLES, len(labels)), dtype=np.uint8)
    for event in np.unique(labels):
        size = int((labels == event).sum())
        counts[:, labels == event] = rng.multinomial(size, np.full(size, 1 / size), _RESAMPLES)
    return counts


def resampled_accuracy(scores: FloatArray, labels: IntArray, counts: IntArray) -> FloatArray:
    """`mean_accuracy` in each resample: (resamples,)."""
    right = scores.argmax(axis=1) == labels
    events = np.unique(labels)
    each = [counts[:, right & (labels == e)].sum(axis=1) / (labels == e).sum() for e in events]
    return np.asarray(np.mean(each, axis=0))


def resampled(scores: FloatArray, truth: Truth, counts: IntArray) -> dict[str, FloatArray]:
    """The mean accuracy and the mAP in each resample."""
    precisions = [
        average_precision(scores[:, e], truth.labels == e, counts) for e in truth.ranked_events
    ]
    return {
        "mean_accuracy": resampled_accuracy(scores, truth.labels, counts),
        "map": centred_map(precisions, mean_average_precision(scores, truth)),
    }


def centred_map(precisions: Sequence[FloatArray], actual: float) -> FloatArray:
    """From each event's resampled APs. Repeats flatter AP, so they are centred on the mAP."""
    maps = np.mean(precisions, axis=0)
    return np.asarray((maps - maps.mean() + actual).clip(0, 1))


def intervals(scores: FloatArray, truth: Truth) -> dict[str, Interval]:
    """95% bootstrap intervals of the mean accuracy and the mAP."""
    each = resampled(scores, truth, resamples(truth.labels))
    return {name: middle_95(values) for name, values in each.items()}


def middle_95(values: FloatArray) -> Interval:
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
