"""The paper's baselines (section 4.2): SVMs and kernel regression, alone and fused."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

from os2e import progress
from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED
from os2e.data.folds import even_sample
from os2e.relevance.exemplars import Exemplars, Scorer, combined
from os2e.relevance.grams import Gram, among
from os2e.relevance.regression import MAX_ITEMS

FUSIONS = ("late", "early", "LPBoost")
_TREATMENTS = {"": None, "-pos": POSITIVE, "-neg": NEGATIVE}
"""What a related exemplar is taken for."""
_CS = (0.3, 1.0, 10.0)
_LP_NU = 0.3

Fit = Callable[[FloatArray, BoolArray, float], tuple[FloatArray, float]]
"""(kernel, which items are positive, C) -> (coefficients, offset)."""


def _svm(kernel: FloatArray, positive: BoolArray, C: float) -> tuple[FloatArray, float]:
    svm = SVC(C=C, kernel="precomputed").fit(kernel, positive)
    coefficients = np.zeros(len(positive))
    coefficients[svm.support_] = svm.dual_coef_[0]
    return coefficients, float(svm.intercept_[0])


def _regression(kernel: FloatArray, positive: BoolArray, C: float) -> tuple[FloatArray, float]:
    targets = np.where(positive, 1.0, -1.0)
    kernel.flat[:: len(kernel) + 1] += 1 / C
    factor = scipy.linalg.cho_factor(kernel.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, targets - targets.mean()), float(targets.mean())


LEARNERS: dict[str, Fit] = {"SVM": _svm, "KR": _regression}
METHODS = [learner + treatment for learner in LEARNERS for treatment in _TREATMENTS]


def fit_baselines(grams: Mapping[str, Gram], exemplars: Exemplars) -> dict[tuple[str, str], Scorer]:
    """Fit every baseline, keyed by (method, feature or fusion).

    C is chosen by cross-validation, without the related exemplars.
    """
    mixes = dict(zip(grams, np.eye(len(grams)), strict=True))
    if len(grams) > 1:
        mixes["early"] = np.full(len(grams), 1 / len(grams))
    found: dict[tuple[str, str], Scorer] = {}
    for name in progress.tracked(list(mixes)):
        trainer = _Trainer(list(grams.values()), mixes[name], exemplars)
        found |= {(method, name): scorer for method, scorer in trainer.scorers()}
    for method in METHODS if len(grams) > 1 else ():
        singles, roles = [found[method, name] for name in grams], _treated(exemplars, method)
        used = np.isin(roles, (NEGATIVE, POSITIVE))
        scores = np.stack([single.held_out[used] for single in singles], axis=1)
        weights = lpboost(scores, roles[used] == POSITIVE)
        found[method, "late"] = combined(singles, mixes["early"])
        found[method, "LPBoost"] = combined(singles, weights)
    return found


def baseline_names(features: Sequence[str]) -> list[tuple[str, str]]:
    """The keys that `fit_baselines` gives."""
    return list(product(METHODS, [*features, *(FUSIONS if len(features) > 1 else ())]))


def lpboost(scores: FloatArray, positive: BoolArray) -> FloatArray:
    """Feature weights by Gehler and Nowozin's LP-β, balanced: (items, features) -> (features,)."""
    signs, (items, features) = np.where(positive, 1.0, -1.0), scores.shape
    slack = 1 / (2 * _LP_NU * np.where(positive, positive.sum(), (~positive).sum()))
    # The variables are the weights, an offset, the margin, and each item's slack.
    margins = np.c_[-signs[:, None] * scores, -signs, np.ones(items)]
    solved = scipy.optimize.linprog(
        np.r_[np.zeros(features + 1), -1, slack],
        A_ub=scipy.sparse.hstack([margins, -scipy.sparse.eye(items)]),
        b_ub=np.zeros(items),
        A_eq=[np.arange(features + 2 + items) < features],
        b_eq=[1],
        bounds=[(0, None)] * features + [(None, None)] * 2 + [(0, None)] * items,
    )
    return np.asarray(solved.x[:features])


class _Trainer:
    """Fits on one weighted sum of the features' kernels."""

    def __init__(self, grams: list[Gram], mix: FloatArray, exemplars: Exemplars) -> None:
        self._mix, self._exemplars, judged = mix, exemplars, np.flatnonzero(exemplars.judged)
        self._items = np.sort(judged[even_sample(exemplars.roles[judged], MAX_ITEMS)])
        self._parts = [(share, gram) for share, gram in zip(mix, grams, strict=True) if share]
        self._kernel = np.asarray(sum(s * among(gram, self._items) for s, gram in self._parts))

    def scorers(self) -> Iterator[tuple[str, Scorer]]:
        exemplars = self._exemplars
        for learner, fit in LEARNERS.items():
            tried = {c: self._scorer(fit, c, exemplars.roles) for c in _CS}
            precision = partial(average_precision_score, exemplars.positive[exemplars.judged])
            best = max(tried, key=lambda c: precision(tried[c].held_out[exemplars.judged]))
            for treatment in _TREATMENTS:
                roles = _treated(exemplars, treatment)
                same = np.array_equal(roles, exemplars.roles)
                yield learner + treatment, tried[best] if same else self._scorer(fit, best, roles)

    def _scorer(self, fit: Fit, C: float, roles: IntArray) -> Scorer:
        def fitted(allowed: BoolArray) -> tuple[FloatArray, float, FloatArray]:
            places = np.flatnonzero((allowed & (roles != RELATED))[self._items])
            items, coefficients = self._items[places], np.zeros(len(roles))
            kernel = self._kernel.take(places, axis=0).take(places, axis=1)
            coefficients[items], offset = fit(kernel, roles[items] == POSITIVE, C)
            scores = sum(share * gram.times(coefficients) for share, gram in self._parts)
            return coefficients, offset, np.asarray(scores + offset)

        coefficients, offset, held_out = fitted(self._exemplars.judged)
        for held in self._exemplars.held_out:
            held_out[held] = fitted(~held)[2][held]
        return Scorer(np.outer(self._mix, coefficients), offset, held_out)


def _treated(exemplars: Exemplars, method: str) -> IntArray:
    role = _TREATMENTS["".join(method.partition("-")[1:])]
    roles = exemplars.roles
    return roles if role is None else np.where(roles == RELATED, role, roles)
