"""The Gram matrix K of the training items: held whole, or as factors if it is too large."""

from dataclasses import dataclass
from typing import Protocol

import numba
import numpy as np

from os2e.arrays import FloatArray, IntArray


class Gram(Protocol):
    """The operations that the solvers need on a Gram matrix, however it is stored."""

    @property
    def values(self) -> FloatArray:
        """The stored array: K itself, or its factors."""

    @property
    def block_size(self) -> int:
        """The most items that `block` should be asked for at once."""

    def times(self, coefficients: FloatArray) -> FloatArray:
        """K times a vector that is mostly zeros: (items,) -> (items,)."""

    def block(self, items: IntArray) -> tuple[FloatArray, IntArray]:
        """A square matrix that contains K among `items`, and their indices in it."""


@dataclass(frozen=True)
class Whole:
    """A Gram matrix held in full."""

    values: FloatArray
    """(items, items)"""

    @property
    def block_size(self) -> int:
        """Unlimited, as `block` copies nothing."""
        return np.iinfo(np.int32).max

    def times(self, coefficients: FloatArray) -> FloatArray:
        """K times a sparse vector: (items,) -> (items,)."""
        return np.asarray(_sum_of_rows(self.values, coefficients))

    def block(self, items: IntArray) -> tuple[FloatArray, IntArray]:
        """K itself, in which the items keep their indices."""
        return self.values, items


@dataclass(frozen=True)
class Factored:
    """A low-rank Gram matrix K = Z Zᵀ, for time and memory linear in the number of items."""

    values: FloatArray
    """Z: (items, components)."""
    block_size: int = 256

    def times(self, coefficients: FloatArray) -> FloatArray:
        """K times a sparse vector, computed as Z (Zᵀ v): (items,) -> (items,)."""
        return np.asarray(_dot_rows(self.values, _sum_of_rows(self.values, coefficients)))

    def block(self, items: IntArray) -> tuple[FloatArray, IntArray]:
        """K among the distinct `items`, and each item's index in it."""
        distinct, places = np.unique(items, return_inverse=True)
        factors = self.values[distinct]
        return factors @ factors.T, places


def among(gram: Gram, items: IntArray) -> FloatArray:
    """K among some items, as a new array: (items, items)."""
    square, places = gram.block(items)
    return np.asarray(square[np.ix_(places, places)], dtype=np.float64)


# Both add up in float64, without the float64 copy of the matrix that numpy would make.
@numba.njit(nogil=True, cache=True, fastmath=True)
def _sum_of_rows(matrix: FloatArray, weights: FloatArray) -> FloatArray:
    total = np.zeros(matrix.shape[1])
    for row in np.flatnonzero(weights):
        weight = weights[row]
        for column in range(len(total)):
            total[column] += weight * matrix[row, column]
    return total


@numba.njit(nogil=True, cache=True, fastmath=True)
def _dot_rows(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    products = np.empty(len(matrix))
    for row in range(len(matrix)):
        total = 0.0
        for column in range(len(vector)):
            total += matrix[row, column] * vector[column]
        products[row] = total
    return products
