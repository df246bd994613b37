"""Metrics on scores (photos, events). Events with no photo to judge them by are left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.evaluation.summary import Figures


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


def precision_recall(scores: FloatArray, positive: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Precision and recall at each distinct score of a positive photo, from the highest down.

    `scores` and `positive` are (photos,).
    """
    order = np.argsort(-scores, kind="stable")
    taken = np.unique(np.searchsorted(-scores[order], -scores[positive], side="right"))
    hits = positive[order].cumsum()[taken - 1]
    return hits / taken, hits / hits[-1]


def average_precision(scores: FloatArray, positive: BoolArray) -> float:
    """Not interpolated, like scikit-learn's."""
    precision, recall = precision_recall(scores, positive)
    return float((precision * np.diff(recall, prepend=0)).sum())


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
