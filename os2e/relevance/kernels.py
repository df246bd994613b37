"""The χ², RBF and linear kernels between feature vectors."""

from typing import Self

import numba
import numpy as np
from scipy.spatial.distance import cdist

from os2e.arrays import FloatArray, unit_rows
from os2e.errors import UserError
from os2e.parallel import ahead
from os2e.records import Record
from os2e.relevance.settings import KernelKind, KernelSettings

_ROWS_A_TASK = 64
_BYTES_IN_CACHE = 2**19
_SAMPLE = 500
_WIDE = 32
"""A feature with this many values is a histogram or an embedding, whose length means nothing."""


class Kernel(Record):
    """A kernel function whose bandwidth and scale are fitted to one feature."""

    kind: KernelKind
    normalises: bool
    gamma: float = 1.0
    scale: float = 1.0

    @classmethod
    def fitted(cls, features: FloatArray, settings: KernelSettings) -> Self:
        """Choose the kind, bandwidth and scale (see `unit_spread`) for features (items, values)."""
        wide, signed = features.shape[1] >= _WIDE, features.min() < 0
        if settings.kind == "chi2" and signed:
            raise UserError("Negative values cannot go into the χ² kernel; set kernel.kind=auto")
        usual: KernelKind = "chi2" if wide and not signed else "rbf"
        kernel = cls(kind=usual if settings.kind == "auto" else settings.kind, normalises=wide)
        rows = np.random.default_rng(0).permutation(len(features))[:_SAMPLE]
        sample = kernel.prepared(features[np.sort(rows)])
        if kernel.kind != "linear":
            mean = float(_DISTANCES[kernel.kind](sample, None).mean())
            kernel = kernel.model_copy(update={"gamma": settings.gamma / (mean or 1)})
        return kernel.model_copy(update={"scale": unit_spread(kernel(sample))})

    def prepared(self, features: FloatArray) -> FloatArray:
        """Float32 rows, normalised as the kernel needs. For χ², negative values become 0."""
        rows = np.array(features, dtype=np.float32, order="C")
        if self.kind != "chi2":
            return unit_rows(rows) if self.normalises else rows
        rows.clip(min=0, out=rows)
        if self.normalises:
            rows /= np.maximum(rows.sum(axis=1, keepdims=True), 1e-30)
        return rows

    def __call__(self, left: FloatArray, right: FloatArray | None = None) -> FloatArray:
        """The kernel between prepared rows: (left, right). `right` defaults to `left`."""
        if self.kind == "linear":
            values: FloatArray = left @ (left if right is None else right).T
        else:
            values = _DISTANCES[self.kind](left, right)
            np.exp(np.multiply(values, -self.gamma, out=values), out=values)
        return np.asarray(np.multiply(values, self.scale, out=values))


def unit_spread(square: FloatArray) -> float:
    """The factor that puts items at a mean squared distance of 1 from their centre.

    Under it, one softness and the δ of eq. 5 mean the same for every kernel.
    """
    length = square.diagonal().mean(dtype=np.float64)
    spread = length - square.mean(dtype=np.float64)
    return float(1 / spread) if spread > 1e-6 * length else 1.0


def chi2_distances(left: FloatArray, right: FloatArray | None = None) -> FloatArray:
    """Σ (x - y)² / (x + y) of non-negative rows: (left, right). With no `right`, among `left`."""
    rows = np.ascontiguousarray(left, dtype=np.float32)
    columns = rows if right is None else np.ascontiguousarray(right, dtype=np.float32)
    distances = np.empty((len(rows), len(columns)), dtype=np.float32)

    def fill(start: int) -> None:
        band = slice(start, start + _ROWS_A_TASK)
        first = start if right is None else 0
        _chi2(rows[band], columns[first:], distances[band, first:])
        if right is None:
            distances[band.stop :, band] = distances[band, band.stop :].T

    list(ahead(fill, range(0, len(rows), _ROWS_A_TASK)))
    return distances


def squared_distances(left: FloatArray, right: FloatArray | None = None) -> FloatArray:
    """Σ (x - y)², shaped like `chi2_distances`."""
    right = left if right is None else right
    if left.shape[1] < _WIDE:  # not normalised, so the products below could cancel to noise
        return np.asarray(cdist(left, right, "sqeuclidean"), dtype=left.dtype)
    distances = left @ right.T
    distances *= -2
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    distances += np.einsum("ij,ij->i", right, right)
    return np.asarray(distances.clip(min=0, out=distances))


_DISTANCES = {"chi2": chi2_distances, "rbf": squared_distances}


@numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def _chi2(left: FloatArray, right: FloatArray, distances: FloatArray) -> None:
    tiny = np.float32(1e-30)
    tile = max(1, _BYTES_IN_CACHE // (4 * left.shape[1]))
    for start in range(0, len(right), tile):
        for row in range(len(left)):
            x = left[row]
            for column in range(start, min(start + tile, len(right))):
                y, total = right[column], np.float32(0)
                for k in range(len(x)):
                    total += (x[k] - y[k]) * (x[k] - y[k]) / (x[k] + y[k] + tiny)
                distances[row, column] = total
