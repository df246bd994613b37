"""What each training item is to one event, and the folds that hold items out."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.data.collection import NEGATIVE, POSITIVE, UNSURE
from os2e.data.duplicates import connected
from os2e.data.folds import NEVER
from os2e.relevance.grams import Gram, among

_SIBLINGS = 0.65
"""Of the median squared distance between positives. Clips cut from one video lie nearer."""
_MAX_COMPARED = 3000


class Exemplars(NamedTuple):
    roles: IntArray
    """UNSURE, NEGATIVE, RELATED or POSITIVE: (items,)."""
    folds: IntArray

    @classmethod
    def dealt(cls, roles: IntArray, groups: IntArray, folds: int, seed: int) -> "Exemplars":
        """Spread each role over the folds, keeping the items of a group together.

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
        return np.asarray(self.roles != UNSURE)

    @property
    def positive(self) -> BoolArray:
        return np.asarray(self.roles == POSITIVE)

    @property
    def held_out(self) -> list[BoolArray]:
        return [self.folds == fold for fold in np.unique(self.folds[self.folds != NEVER])]


def with_siblings(groups: IntArray, roles: IntArray, grams: Iterable[Gram]) -> IntArray:
    """`groups`, joined wherever positives are much more alike than is usual for the event.

    Held out apart, such siblings would vouch for each other, and for the features that merely
    recognise their setting.
    """
    positives, relative = np.flatnonzero(roles == POSITIVE)[:_MAX_COMPARED], []
    for kernel in (among(gram, positives) for gram in grams):
        square = kernel.diagonal() + kernel.diagonal()[:, None] - 2 * kernel
        distances = squareform(square, checks=False).clip(min=0)
        if len(distances) and (usual := np.median(distances)) > 1e-4:
            relative.append(distances / usual)
    if not relative:
        return groups
    sets = fcluster(linkage(np.mean(relative, axis=0), "complete"), _SIBLINGS, "distance")
    numbers = np.unique(groups, return_inverse=True)[1]
    ties = np.c_[numbers[positives], len(groups) + sets]
    return connected(len(groups) + len(positives) + 1, ties)[numbers]


class Scorer(NamedTuple):
    """Every method here scores an item as Σₚ Kₚ(item, training items) · coefficientsₚ + offset."""

    coefficients: FloatArray
    """(features, items)"""
    offset: float
    held_out: FloatArray
    """Each training item's score from a fit without it: (items,)."""


def alone(feature: int, count: int, coefficients: FloatArray) -> FloatArray:
    """One feature's coefficients as a scorer's, among `count` features."""
    return np.outer(np.arange(count) == feature, coefficients)


def combined(scorers: list[Scorer], weights: FloatArray, offset: float = 0.0) -> Scorer:
    coefficients, offsets, held_out = (
        np.tensordot(weights, np.array(each), axes=1) for each in zip(*scorers, strict=True)
    )
    return Scorer(coefficients, float(offsets + offset), held_out + offset)
