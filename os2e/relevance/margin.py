"""The max-margin problem of eq. 10: J = min over d of max over α of -½ αᵀ(K ⊙ Σ dₘ yₘyₘᵀ)α."""

from typing import NamedTuple

import numpy as np
import scipy.optimize

from os2e.arrays import FloatArray, IntArray
from os2e.relevance import smo
from os2e.relevance.grams import Factored, Gram, among

_NEW_VARIABLES = 128
_MAX_SWEEPS = 1000
_NO_MARGIN = 1e-7
"""An αᵀQα that is zero but for rounding, on a kernel whose values are near 1."""


class Solution(NamedTuple):
    """A solution of eq. 10: the dual variables α, the candidates' weights d, and the scores."""

    objective: float
    """The value of J."""
    alpha: FloatArray
    """(items, boundaries)"""
    weights: FloatArray
    """d: (candidates,)."""
    coefficients: FloatArray
    """Σᵣ αᵢʳ Σₘ dₘ yₘᵢʳ, so that an item's score is its kernel row times these: (items,)."""
    scores: FloatArray
    """The training items' scores: (items,)."""

    @property
    def has_margin(self) -> bool:
        """False if w is zero but for rounding, so that the detector separates nothing."""
        return -2 * self.objective > _NO_MARGIN


def signs(levels: IntArray, count: int) -> FloatArray:
    """Encode levels as ordinal signs (section 3.1): level 3 of 4 becomes [1, 1, -1].

    Adds a last axis of length `count` - 1.
    """
    return np.where(levels[..., None] > np.arange(1, count), 1.0, -1.0)


class Problem:
    """Eq. 10 for one feature. The label candidates differ only on the `related` items.

    `labels` (items, boundaries) are the signs of the other items. `bounds` (items,) is C, or 0 to
    leave an item out, and `ridge` (items,) is added to Q's diagonal.
    """

    def __init__(
        self,
        gram: Gram,
        labels: FloatArray,
        related: IntArray,
        bounds: FloatArray,
        ridge: FloatArray,
        *,
        tolerance: float = 1e-3,
    ) -> None:
        self._gram, self._labels, self._related = gram, labels, related
        self._bounds, self._ridge = (np.repeat(each, labels.shape[1]) for each in (bounds, ridge))
        self._among_related, self._tolerance = among(gram, related), tolerance

    def solve_at(
        self, candidates: FloatArray, weights: FloatArray, start: Solution | None = None
    ) -> Solution:
        """Solve for α with d fixed. `candidates` is (candidates, related, boundaries)."""
        alpha = start.alpha.copy() if start else self._first_alpha()
        return self._best_alpha(alpha, candidates, weights, *self._patterns(candidates))[0]

    def solve(self, candidates: FloatArray, start: Solution | None = None) -> Solution:
        """Solve for both α and d. `start`, a solution for the first candidates, is a warm start.

        The objective J is then no greater than `start`'s.
        """
        weights = np.full(len(candidates), 1 / len(candidates))
        if start:
            weights = np.pad(start.weights, (0, len(candidates) - len(start.weights)))
        best = self.solve_at(candidates, weights, start)
        if len(candidates) == 1 or not best.has_margin:
            return best
        scale, alpha, patterns = -best.objective, best.alpha.copy(), self._patterns(candidates)

        def objective(weights: FloatArray) -> tuple[float, FloatArray]:
            nonlocal best
            weights = weights.clip(min=0) / weights.clip(min=0).sum()
            found, norms = self._best_alpha(alpha, candidates, weights, *patterns)
            best = found if found.objective < best.objective else best
            return found.objective / scale, (weights @ norms - norms) / 2 / scale

        scipy.optimize.minimize(
            objective,
            weights,
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(weights),
            constraints=scipy.optimize.LinearConstraint(np.ones(len(weights)), 1, 1),
            options={"ftol": self._tolerance / 100},
        )
        return best

    def _first_alpha(self) -> FloatArray:
        """A feasible α with as few non-zero variables as possible."""
        filled = np.minimum(self._bounds.cumsum(), 1)
        return np.asarray(np.diff(filled, prepend=0).clip(max=self._bounds)).reshape(
            self._labels.shape
        )

    def _patterns(self, candidates: FloatArray) -> tuple[FloatArray, IntArray]:
        """The distinct ways that candidates sign a variable, and which each variable has."""
        unanimous = np.tile([-1.0, 1.0], (len(candidates), 1))
        columns = np.c_[unanimous, candidates.reshape(len(candidates), -1)]
        distinct, which = np.unique(columns, axis=1, return_inverse=True)
        patterns = np.where(self._labels > 0, which[1], which[0])
        patterns[self._related] = which[2:].reshape(candidates.shape[1:])
        return distinct, patterns.ravel()

    def _best_alpha(
        self,
        alpha: FloatArray,
        candidates: FloatArray,
        weights: FloatArray,
        distinct: FloatArray,
        patterns: IntArray,
    ) -> tuple[Solution, FloatArray]:
        """Solve for α in place, a working set at a time. Also gives each candidate's αᵀQₘα."""
        gram, agreement, flat = self._gram, (distinct.T * weights) @ distinct, alpha.reshape(-1)
        rng, unanimous = np.random.default_rng(0), np.abs(distinct.mean(axis=0)) == 1
        for sweep in range(_MAX_SWEEPS):
            solution, slopes, norms = self._at(alpha, candidates, weights)
            tolerance = self._tolerance * max(-2 * solution.objective, _NO_MARGIN)
            can_fall, can_rise = np.flatnonzero(flat > 0), np.flatnonzero(flat < self._bounds)
            gap = slopes[can_fall].max() - slopes[can_rise].min(initial=np.inf)
            if gap <= tolerance or not solution.has_margin:
                break
            # Blocks alone would take time that grows with the square of the support vectors.
            crowded = isinstance(gram, Factored) and len(can_fall) > gram.block_size
            if at_random := crowded and sweep % 2 == 0:
                wanted = (flat > 0) | ((slopes < -2 * solution.objective) & (self._bounds > 0))
                chosen = np.flatnonzero(wanted & unanimous[patterns])
            else:
                size = min(len(can_fall) + _NEW_VARIABLES, gram.block_size)
                chosen = np.union1d(_least(can_rise, slopes, size), _least(can_fall, -slopes, size))
            (items, boundaries), own = np.divmod(chosen, alpha.shape[1]), patterns[chosen]
            part = flat[chosen], slopes[chosen], self._bounds[chosen], self._ridge[chosen]
            if at_random:
                smo.shuffle(*part, gram.values, items, boundaries, distinct[0, own], rng)
            else:
                finest = max(tolerance / 2, gap / 100)  # as the other variables are not yet right
                smo.descend(*part, *gram.block(items), boundaries, agreement, own, finest)
            flat[chosen] = part[0]
        return solution, norms

    def _at(
        self, alpha: FloatArray, candidates: FloatArray, weights: FloatArray
    ) -> tuple[Solution, FloatArray, FloatArray]:
        """The solution that α and d make, Qα, and each αᵀQₘα, with one product by K."""
        related, mean_signs = self._related, self._labels.copy()
        mean_signs[related] = np.tensordot(weights, candidates, axes=1)
        signed = alpha * mean_signs
        coefficients, mean_offsets = signed.sum(axis=1), signed.sum(axis=0)
        scores = self._gram.times(coefficients)

        # Each candidate's own model is the mean one, plus what its related items change.
        changes = alpha[related] * (candidates - mean_signs[related])
        moved, offsets = changes.sum(axis=2), mean_offsets + changes.sum(axis=1)
        own_scores = scores[related] + moved @ self._among_related

        slopes = mean_signs * (scores[:, None] + mean_offsets)
        margins = candidates * (own_scores[:, :, None] + offsets[:, None])
        slopes[related] = np.tensordot(weights, margins, axes=1)
        slack = self._ridge * alpha.ravel()
        shared = coefficients @ scores + slack @ alpha.ravel()
        norms = shared + (moved * (scores[related] + own_scores)).sum(1) + (offsets**2).sum(1)
        solution = Solution(-(weights @ norms) / 2, alpha.copy(), weights, coefficients, scores)
        return solution, slopes.ravel() + slack, norms


def _least(variables: IntArray, slopes: FloatArray, count: int) -> IntArray:
    if len(variables) <= count:
        return variables
    return variables[np.argpartition(slopes[variables], count)[:count]]
