"""The Gram matrix K of the training items: held whole, or as factors if it is too large."""

from dataclasses import dataclass

import numba
import numpy as np

from os2e.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Whole:
    """A Gram matrix held in full."""

    values: FloatArray
    """(items, items)"""
    block_size: int = np.iinfo(np.int32).max
    """Unlimited, as `block` copies nothing."""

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
    """The most items that `block` should be asked for at once."""

    def times(self, coefficients: FloatArray) -> FloatArray:
        """K times a sparse vector, computed as Z (Zᵀ v): (items,) -> (items,)."""
        return np.asarray(_dot_rows(self.values, _sum_of_rows(self.values, coefficients)))

    def block(self, items: IntArray) -> tuple[FloatArray, IntArray]:
        """K among the distinct `items`, and each item's index in it."""
        distinct, places = np.unique(items, return_inverse=True)
        factors = self.values[distinct]
        return factors @ factors.T, places


Gram = Whole | Factored
"""Either way, the solvers have `times`, and `block`: a square matrix with K among some items."""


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
