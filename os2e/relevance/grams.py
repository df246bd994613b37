"""The kernel among the training items, K: held whole, or as factors when that is too large."""

from dataclasses import dataclass
from typing import Protocol

import numba
import numpy as np

from os2e.arrays import FloatArray, IntArray


class Gram(Protocol):
    @property
    def values(self) -> FloatArray: ...

    @property
    def block_size(self) -> int:
        """How many items `block` is good for."""

    def times(self, coefficients: FloatArray) -> FloatArray:
        """K times a vector that is mostly zeros: (items,) -> (items,)."""

    def block(self, items: IntArray) -> tuple[FloatArray, IntArray]:
        """A square that holds K among `items`, and their places in it."""


@dataclass(frozen=True)
class Whole:
    values: FloatArray
    """(items, items)"""

    @property
    def block_size(self) -> int:
        return np.iinfo(np.int32).max

    def times(self, coefficients: FloatArray) -> FloatArray:
        return np.asarray(_sum_of_rows(self.values, coefficients))

    def block(self, items: IntArray) -> tuple[FloatArray, IntArray]:
        return self.values, items


@dataclass(frozen=True)
class Factored:
    """K = Z Zᵀ, so that time and memory are linear in the number of items."""

    values: FloatArray
    """Z: (items, components)."""
    block_size: int = 256

    def times(self, coefficients: FloatArray) -> FloatArray:
        return np.asarray(_dot_rows(self.values, _sum_of_rows(self.values, coefficients)))

    def block(self, items: IntArray) -> tuple[FloatArray, IntArray]:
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
