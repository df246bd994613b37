"""Linear SVMs on the concept responses alone (the paper's table 1 and figure 6).

These are side results, so large data sets are sampled. docs/methods.md states the caps.
"""

from collections.abc import Mapping

import numpy as np
import scipy.linalg

from os2e import progress
from os2e.arrays import FloatArray, IntArray, unit_rows
from os2e.evaluation.metrics import Truth, mean_accuracy, sample_by_class
from os2e.evaluation.summary import Figures
from os2e.records import Record
from os2e.transfer.calibration import balanced_weights

_MAX_TRAINING_PHOTOS = 5000
_MAX_CURVE_EVENTS, _MAX_CURVE_PHOTOS = 64, 1200
_RANDOM_DRAWS = 3
_SHARES = (1 / 30, 1 / 10, 1 / 3, 1)

_PENALTY, _RELAXATION = 0.2, 1.9
"""ADMM's parameters. They set how fast it converges, not what it converges to."""
_TOLERANCE, _MAX_STEPS = 0.03, 60
_NEGLIGIBLE = 1e-9


class SelectionCurve(Record):
    """Mean accuracy with the first n selected concepts, with n random ones, and with all."""

    sizes: list[int]
    selected: list[float]
    random: list[float]
    concepts: int
    all: float


class ResponseBaselines(Record):
    """The SVMs' test metrics, and a selection curve for each stream that has concepts."""

    streams: dict[str, Figures]
    combined: Figures | None
    """With the streams' responses concatenated. None if there is no stream."""
    curves: dict[str, SelectionCurve]


def response_baselines(
    train: Mapping[str, FloatArray],
    labels: IntArray,
    test: Mapping[str, FloatArray],
    truth: Truth,
    selected: Mapping[str, IntArray],
    *,
    seed: int,
) -> ResponseBaselines:
    """Train and test SVMs on each stream's responses, on all together, and on subsets of concepts.

    `train` and `test` hold each stream's responses, (photos, concepts), and may be empty.
    """
    if not train:
        return ResponseBaselines(streams={}, combined=None, curves={})
    rows = sample_by_class(labels, _MAX_TRAINING_PHOTOS, balanced=True, seed=seed)

    def figures(*names: str) -> Figures:
        seen = np.hstack([_normalised(train[name][rows]) for name in names])
        unseen = np.hstack([_normalised(test[name]) for name in names])
        return truth.figures(svm_scores(seen, labels[rows], unseen))

    streams, curves = {}, {}
    for name in progress.tracked(list(train)):
        streams[name] = figures(name)
        curves[name] = _curve(train[name], labels, test[name], truth.labels, selected[name], seed)
    combined = figures(*train) if len(train) > 1 else next(iter(streams.values()))
    return ResponseBaselines(streams=streams, combined=combined, curves=curves)


def svm_scores(train: FloatArray, labels: IntArray, test: FloatArray) -> FloatArray:
    """Decision values of one-vs-all linear SVMs on L2-normalised rows: (test photos, events).

    The model is scikit-learn's `LinearSVC(C=1, class_weight="balanced")`.
    """
    classes, events = np.unique(labels, return_inverse=True)
    positive = events[:, None] == np.arange(len(classes))
    balance = balanced_weights(events)[:, None].astype(np.float32)
    # As in liblinear, negatives are weighted only if there are two classes, and the intercept is
    # the regularised weight of a constant feature.
    costs = np.where(positive | (len(classes) == 2), balance, 1)
    features = np.pad(_normalised(train), [(0, 0), (0, 1)], constant_values=1)
    weights = _fit_svms(features, 2 * positive.astype(np.float32) - 1, costs)
    return np.asarray(_normalised(test) @ weights[:-1] + weights[-1])


def _fit_svms(features: FloatArray, signs: FloatArray, costs: FloatArray) -> FloatArray:
    """Minimise |w|² / 2 + Σ cost · max(0, 1 - sign · x·w)² for each column of `signs`.

    ADMM (in Douglas-Rachford form) alternates a ridge regression with the loss's proximal step.
    All classes share the regression's matrix, so a step is two matrix products.
    Returns (features, classes).
    """
    regress = _ridge_operator(features, 1 / _PENALTY)
    pull = signs * 2 * costs / (2 * costs + _PENALTY)
    targets = signs.copy()
    for _ in range(_MAX_STEPS):
        weights = regress @ targets
        fitted = features @ weights
        residual = fitted - targets
        residual += pull * np.maximum(1 - signs * (fitted + residual), 0)
        if np.abs(residual).max() < _TOLERANCE:
            break
        targets += _RELAXATION * residual
    return weights


def _ridge_operator(features: FloatArray, ridge: float) -> FloatArray:
    """(XᵀX + ridge · I)⁻¹ Xᵀ, by way of the smaller of the two Gram matrices."""
    if len(features) < features.shape[1]:
        return _ridge_operator(features.T, ridge).T
    gram = features.T @ features
    gram[np.diag_indices_from(gram)] += ridge
    return np.asarray(scipy.linalg.inv(gram, check_finite=False) @ features.T)


def _normalised(responses: FloatArray) -> FloatArray:
    """Unit rows in float32. Tiny values become 0: their products are denormal, which is slow."""
    rows = unit_rows(responses.astype(np.float32, copy=False))
    return np.asarray(rows * (np.abs(rows) > _NEGLIGIBLE))


def _curve(
    train: FloatArray,
    labels: IntArray,
    test: FloatArray,
    test_labels: IntArray,
    selected: IntArray,
    seed: int,
) -> SelectionCurve:
    rng = np.random.default_rng(seed)
    events = rng.permutation(np.unique(labels))
    untested = ~np.isin(events, test_labels)
    events = np.sort(events[np.argsort(untested, kind="stable")[:_MAX_CURVE_EVENTS]])

    def sample(responses: FloatArray, of_events: IntArray) -> tuple[FloatArray, IntArray]:
        rows = np.flatnonzero(np.isin(of_events, events))
        rows = rows[sample_by_class(of_events[rows], _MAX_CURVE_PHOTOS, balanced=True, seed=seed)]
        return responses[rows], events.searchsorted(of_events[rows])

    (train, labels), (test, test_labels) = sample(train, labels), sample(test, test_labels)

    def accuracy(concepts: IntArray) -> float:
        return mean_accuracy(svm_scores(train[:, concepts], labels, test[:, concepts]), test_labels)

    total = train.shape[1]
    sizes = sorted({max(2, round(share * len(selected))) for share in _SHARES})
    draws = [[rng.permutation(total)[:size] for _ in range(_RANDOM_DRAWS)] for size in sizes]
    return SelectionCurve(
        sizes=sizes,
        selected=[accuracy(selected[:size]) for size in sizes],
        random=[float(np.mean([accuracy(concepts) for concepts in each])) for each in draws],
        concepts=total,
        all=accuracy(np.arange(total)),
    )
