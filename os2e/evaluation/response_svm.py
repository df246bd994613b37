"""How well the responses alone tell events apart (the paper's table 1 and figure 6)."""

import warnings
from collections.abc import Mapping

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from os2e import progress
from os2e.arrays import FloatArray, IntArray, unit_rows
from os2e.evaluation.metrics import Truth, mean_accuracy
from os2e.evaluation.summary import Figures
from os2e.parallel import ahead
from os2e.records import Record

_RANDOM_DRAWS = 3
_SHARES = (1 / 30, 1 / 10, 1 / 3, 1)
_MAX_CURVE_PHOTOS = 3000


class SelectionCurve(Record):
    """Mean accuracy with the first n selected concepts, with n random ones, and with all."""

    sizes: list[int]
    selected: list[float]
    random: list[float]
    concepts: int
    all: float


class ResponseBaselines(Record):
    streams: dict[str, Figures]
    combined: Figures
    curves: dict[str, SelectionCurve]


def svm_scores(train: FloatArray, labels: IntArray, test: FloatArray) -> FloatArray:
    """One-vs-all linear SVMs on L2-normalised rows: (test photos, events)."""
    svm = LinearSVC(C=1, class_weight="balanced", dual=False, tol=1e-3)
    margins = svm.fit(unit_rows(train), labels).decision_function(unit_rows(test))
    return np.asarray(margins) if margins.ndim == 2 else np.stack([-margins, margins], axis=1)


def response_baselines(
    train: Mapping[str, FloatArray],
    labels: IntArray,
    test: Mapping[str, FloatArray],
    truth: Truth,
    selected: Mapping[str, IntArray],
    *,
    seed: int,
) -> ResponseBaselines:
    """`train` and `test` hold each stream's responses, (photos, concepts)."""
    rng = np.random.default_rng(seed)

    def figures(streams: list[str]) -> Figures:
        seen, unseen = (np.hstack([unit_rows(side[s]) for s in streams]) for side in (train, test))
        return truth.figures(svm_scores(seen, labels, unseen))

    curves = {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        combined, *alone = ahead(figures, [list(train), *([stream] for stream in train)])
        for index, name in enumerate(train):
            with progress.part(index, len(train)):
                curves[name] = _curve(train[name], labels, test[name], truth, selected[name], rng)
    streams = dict(zip(train, alone, strict=True))
    return ResponseBaselines(streams=streams, combined=combined, curves=curves)


def _curve(
    train: FloatArray,
    labels: IntArray,
    test: FloatArray,
    truth: Truth,
    selected: IntArray,
    rng: np.random.Generator,
) -> SelectionCurve:
    one_of_each = np.unique(labels, return_index=True)[1]
    rows = np.union1d(one_of_each, rng.permutation(len(labels))[:_MAX_CURVE_PHOTOS])

    def accuracy(concepts: IntArray) -> float:
        scores = svm_scores(train[np.ix_(rows, concepts)], labels[rows], test[:, concepts])
        return mean_accuracy(scores, truth.labels)

    total = train.shape[1]
    sizes = sorted({max(2, round(share * len(selected))) for share in _SHARES})
    subsets: list[IntArray] = [np.arange(total)]
    for size in sizes:
        subsets += [selected[:size], *(rng.permutation(total)[:size] for _ in range(_RANDOM_DRAWS))]
    with_all, *others = ahead(accuracy, progress.tracked(subsets))
    by_size = np.reshape(others, (len(sizes), 1 + _RANDOM_DRAWS))
    return SelectionCurve(
        sizes=sizes,
        selected=by_size[:, 0].tolist(),
        random=by_size[:, 1:].mean(axis=1).tolist(),
        concepts=total,
        all=with_all,
    )
