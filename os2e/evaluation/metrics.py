"""Classification metrics on scores (photos, events). Events with no photos are left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.evaluation.summary import Figures


class Truth(NamedTuple):
    """The ground truth of some photos: their labels, and which class is the background."""

    labels: IntArray
    background: int | None = None
    """The class that stays out of mAP."""

    @classmethod
    def of(cls, labels: IntArray, events: Sequence[str], background: str | None) -> "Truth":
        """Build it from the background's name, which is one of `events` or None."""
        return cls(labels, None if background is None else events.index(background))

    @property
    def ranked_events(self) -> list[int]:
        """The events that count in mAP: those with photos, except the background."""
        present = np.unique(self.labels).tolist()
        return [event for event in present if event != self.background] or present

    def figures(self, scores: FloatArray) -> Figures:
        """The mean accuracy and the mAP of scores (photos, events)."""
        return Figures(
            mean_accuracy=mean_accuracy(scores, self.labels),
            map=mean_average_precision(scores, self),
        )


def confusion(scores: FloatArray, labels: IntArray) -> IntArray:
    """The confusion matrix, in photos: (true events, predicted events)."""
    events = scores.shape[1]
    return np.bincount(labels * events + scores.argmax(axis=1), minlength=events**2).reshape(
        events, -1
    )


def mean_accuracy(scores: FloatArray, labels: IntArray) -> float:
    """Mean per-class accuracy, also known as balanced accuracy."""
    sizes, right = np.bincount(labels), np.bincount(labels, scores.argmax(axis=1) == labels)
    return float((right[sizes > 0] / sizes[sizes > 0]).mean())


def top_k_accuracy(scores: FloatArray, labels: IntArray, k: int) -> float:
    """The share of photos whose event is among their `k` best."""
    own = np.take_along_axis(scores, labels[:, None], axis=1)
    wins_tie = np.arange(scores.shape[1]) < labels[:, None]
    above = (scores > own) | ((scores == own) & wins_tie)
    return float((above.sum(axis=1) < k).mean())


def precision_recall(scores: FloatArray, positive: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Precision and recall at each distinct score of a positive photo, from the highest down.

    `scores` and `positive` are (photos,).
    """
    thresholds, counts = np.unique(-scores[positive], return_counts=True)
    taken, hits = np.sort(-scores).searchsorted(thresholds, side="right"), counts.cumsum()
    return hits / taken, hits / hits[-1]


def average_precision(scores: FloatArray, positive: BoolArray) -> float:
    """One event's average precision (AP). Not interpolated, like scikit-learn's."""
    precision, recall = precision_recall(scores, positive)
    return float((precision * np.diff(recall, prepend=0)).sum())


def chalearn_average_precision(scores: FloatArray, positive: BoolArray) -> float:
    """AP by ChaLearn's rule: precision made monotone, then integrated by the trapezoid rule."""
    hits = positive[np.argsort(-scores, kind="stable")].cumsum()
    envelope = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.trapezoid(np.r_[envelope[0], envelope], np.r_[0, hits / hits[-1]]))


def mean_average_precision(scores: FloatArray, truth: Truth) -> float:
    """The mean of the APs of `truth.ranked_events` (mAP)."""
    columns = np.ascontiguousarray(scores.T)
    each = [average_precision(columns[e], truth.labels == e) for e in truth.ranked_events]
    return float(np.mean(each))


def calibration_error(probabilities: FloatArray, labels: IntArray, bins: int = 10) -> float:
    """Expected calibration error (ECE) of the top probability, over equal-width bins."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == labels)
    binned = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), weights=gaps)
    return float(np.abs(binned).sum() / len(labels))


def sample_by_class(labels: IntArray, limit: int, *, balanced: bool, seed: int = 0) -> IntArray:
    """The sorted rows of a random sample of `limit` photos, or of one a class if that is more.

    If `balanced`, the largest classes are cut first. Otherwise classes keep their proportions.
    """
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    ranks = np.empty(len(labels))
    ranks[by_class] = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    priority = ranks if balanced else ranks / sizes[labels]
    order = shuffled[np.argsort(priority[shuffled], kind="stable")]
    return np.sort(order[: max(limit, np.count_nonzero(sizes))])
