"""The training items' roles for one event, their cross-validation folds, and scorers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.data.dataset import NEGATIVE, POSITIVE, UNSURE
from os2e.data.duplicates import connected
from os2e.data.folds import NEVER
from os2e.relevance.grams import Gram, among

_NEAR_DUPLICATE = 0.65
"""Positives nearer than this share of their median squared distance are near-duplicates."""
_MAX_COMPARED = 3000


class Exemplars(NamedTuple):
    """Each training item's role for one event, and its cross-validation fold."""

    roles: IntArray
    """UNSURE, NEGATIVE, RELATED or POSITIVE: (items,)."""
    folds: IntArray

    @classmethod
    def dealt(cls, roles: IntArray, groups: IntArray, folds: int, seed: int) -> "Exemplars":
        """Assign folds, stratified by role, keeping the items of a group together.

        If one fold would get all the positives, or all the negatives, it is never held out.
        """
        distinct, group_of = np.unique(groups, return_inverse=True)
        strongest = np.full(len(distinct), UNSURE)
        np.maximum.at(strongest, group_of, roles)
        order = np.lexsort((np.random.default_rng(seed).random(len(distinct)), strongest))
        dealt = (np.argsort(order) % folds)[group_of]
        for role in (POSITIVE, NEGATIVE):
            if len(holding := np.unique(dealt[roles == role])) == 1:
                dealt[dealt == holding[0]] = NEVER
        return cls(roles, np.where(roles == UNSURE, NEVER, dealt))

    @property
    def judged(self) -> BoolArray:
        """A mask of the items whose role is known: (items,)."""
        return np.asarray(self.roles != UNSURE)

    @property
    def positive(self) -> BoolArray:
        """A mask of the positive items: (items,)."""
        return np.asarray(self.roles == POSITIVE)

    @property
    def held_out(self) -> list[BoolArray]:
        """For each fold, a mask of the items that it holds out."""
        return [self.folds == fold for fold in np.unique(self.folds[self.folds != NEVER])]


def with_siblings(groups: IntArray, roles: IntArray, grams: Iterable[Gram]) -> IntArray:
    """Merge the `groups` of near-duplicate positives, such as clips cut from one video.

    In different folds, they would inflate each other's held-out scores, and favour the features
    that merely recognise their setting.
    """
    positives, relative = np.flatnonzero(roles == POSITIVE)[:_MAX_COMPARED], []
    for kernel in (among(gram, positives) for gram in grams):
        square = kernel.diagonal() + kernel.diagonal()[:, None] - 2 * kernel
        distances = squareform(square, checks=False).clip(min=0)
        if len(distances) and (usual := np.median(distances)) > 1e-4:
            relative.append(distances / usual)
    if not relative:
        return groups
    sets = fcluster(linkage(np.mean(relative, axis=0), "complete"), _NEAR_DUPLICATE, "distance")
    numbers = np.unique(groups, return_inverse=True)[1]
    ties = np.c_[numbers[positives], len(groups) + sets]
    return connected(len(groups) + len(positives) + 1, ties)[numbers]


class Scorer(NamedTuple):
    """A fitted detector. Its score is Σₚ Kₚ(item, training items) · coefficientsₚ + offset."""

    coefficients: FloatArray
    """(features, items)"""
    offset: float
    held_out: FloatArray
    """Each training item's score from a fit without it: (items,)."""


def combined(scorers: list[Scorer], weights: FloatArray, offset: float = 0.0) -> Scorer:
    """The scorer whose scores are the weighted sum of these scorers', plus `offset`."""
    coefficients, offsets, held_out = (
        np.tensordot(weights, np.array(each), axes=1) for each in zip(*scorers, strict=True)
    )
    return Scorer(coefficients, float(offsets + offset), held_out + offset)
