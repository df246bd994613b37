"""Kernel ridge regression, whose held-out scores follow from the one inverse that fits it."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from os2e.arrays import BoolArray, FloatArray
from os2e.data.dataset import RELATED
from os2e.data.folds import even_sample
from os2e.relevance.exemplars import Exemplars, Scorer
from os2e.relevance.grams import Gram, among

MAX_ITEMS = 3000
"""A dense solver's time grows with the cube of the items, so further negatives are only scored."""
_RIDGE, _RELATED_RIDGE = 0.5, 0.75


class Regression:
    """Fits any targets of the `used` items, on the sum of the kernels weighted by `mix`."""

    def __init__(
        self,
        grams: Sequence[Gram],
        mix: FloatArray,
        exemplars: Exemplars,
        used: BoolArray,
        max_items: int = MAX_ITEMS,
    ) -> None:
        rows = np.flatnonzero(used)
        self._items = np.sort(rows[even_sample(exemplars.roles[rows], max_items)])
        self._mix, self._exemplars = mix, exemplars
        self._parts = [(share, gram) for share, gram in zip(mix, grams, strict=True) if share]
        kernel = np.asarray(sum(share * among(gram, self._items) for share, gram in self._parts))
        is_related = exemplars.roles[self._items] == RELATED
        kernel.flat[:: len(kernel) + 1] += np.where(is_related, _RELATED_RIDGE, _RIDGE)
        self._inverse = _inverse(kernel)

    def scorer(self, targets: FloatArray, *, centred: bool = True) -> Scorer:
        """Far from all items, its score is the mean of `targets` (items,) if `centred`, else 0."""
        items, coefficients = self._items, np.zeros(len(targets))
        offset = float(targets[items].mean()) if centred else 0.0
        coefficients[items] = self._inverse @ (targets[items] - offset)
        scores = np.asarray(sum(s * gram.times(coefficients) for s, gram in self._parts) + offset)
        for held in self._exemplars.held_out:
            places = np.flatnonzero(held[items])
            block, rows = self._inverse[np.ix_(places, places)], items[places]
            scores[rows] = targets[rows] - np.linalg.solve(block, coefficients[rows])
        return Scorer(np.outer(self._mix, coefficients), offset, scores)


def _inverse(square: FloatArray) -> FloatArray:
    """By Cholesky's method, unless rounding has left a precomputed kernel indefinite."""
    factor, failed = lapack.dpotrf(square.T)
    if failed:
        return np.linalg.pinv(square, hermitian=True)
    upper = lapack.dpotri(factor, overwrite_c=True)[0]
    return np.asarray(upper + np.triu(upper, 1).T)
