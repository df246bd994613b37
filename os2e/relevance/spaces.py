"""One feature of the training items in its kernel's space, and detectors that reach new items."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from os2e.arrays import BoolArray, FloatArray
from os2e.relevance.grams import Factored, Gram, Whole
from os2e.relevance.kernels import Kernel
from os2e.relevance.settings import KernelSettings

_CHUNK = 1024
_KERNEL = "kernel.json"


class Expansion(NamedTuple):
    """Some detectors' shares in one feature, each a weighted sum of kernels on a basis of items."""

    kernel: Kernel
    basis: FloatArray
    """Prepared rows: (basis, values)."""
    weights: FloatArray
    """(basis, detectors)"""
    offsets: FloatArray

    def scores(self, features: FloatArray) -> FloatArray:
        """(items, values) -> (items, detectors), in memory that does not grow with the items.

        BLAS rounds a row differently in each batch, so its products are in the weights' float64.
        """
        scores = np.empty((len(features), len(self.offsets)), dtype=self.weights.dtype)
        precision = np.float32 if self.kernel.kind == "chi2" else self.weights.dtype
        basis = self.basis.astype(precision, copy=False)
        for start in range(0, len(features), _CHUNK):
            rows = self.kernel.prepared(features[start : start + _CHUNK]).astype(precision)
            scores[start : start + _CHUNK] = self.kernel(rows, basis) @ self.weights
        scores += self.offsets
        return scores


@dataclass(frozen=True)
class Space:
    """The basis is every training item, or with KPCA those that it was fitted on."""

    kernel: Kernel
    basis: FloatArray
    whole: FloatArray | None = None
    """K, unless it is too large."""
    factors: FloatArray | None = None
    """The training items' principal components: (items, components)."""
    projection: FloatArray | None = None
    centre: FloatArray | None = None
    """The components of an item are (its kernel row - `centre`) @ `projection`."""

    @classmethod
    def fitted(cls, features: FloatArray, settings: KernelSettings, rare: BoolArray) -> Self:
        """`features` is (items, values). KPCA keeps up to half its places for the `rare` items."""
        kernel, small = Kernel.fitted(features, settings), len(features) <= settings.max_exact_items
        if small and not settings.kpca:
            return cls(kernel, basis := kernel.prepared(features), kernel(basis))
        order = np.random.default_rng(0).permutation(len(features))
        first = order[rare[order]][: settings.components // 2]
        rows = np.r_[first, order[~np.isin(order, first)]][: settings.components]
        basis = kernel.prepared(features[np.sort(rows)])
        projection, centre = _principal_axes(kernel(basis))
        factors = Expansion(kernel, basis, projection, -centre @ projection).scores(features)
        whole = factors @ factors.T if small else None
        return cls(kernel, basis, whole, factors, projection, centre)

    @property
    def gram(self) -> Gram:
        return Factored(np.asarray(self.factors)) if self.whole is None else Whole(self.whole)

    def expansion(self, coefficients: FloatArray) -> Expansion:
        """From coefficients on the training items: (items, detectors)."""
        weights, offsets = coefficients, np.zeros(coefficients.shape[1])
        if self.factors is not None and self.projection is not None and self.centre is not None:
            support = coefficients.any(axis=1)
            weights = self.projection @ (self.factors[support].T @ coefficients[support])
            offsets = -self.centre @ weights
        used = weights.any(axis=1)
        return Expansion(self.kernel, self.basis[used], weights[used], offsets)

    def save(self, folder: Path) -> None:
        self.kernel.save(folder / _KERNEL)
        for name, values in vars(self).items():
            if isinstance(values, np.ndarray):
                np.save(folder / f"{name}.npy", values)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Mapped, so that only the rows in use are read."""
        arrays = {file.stem: np.asarray(np.load(file, "c")) for file in folder.glob("*.npy")}
        return cls(Kernel.load(folder / _KERNEL), **arrays)


def _principal_axes(square: FloatArray) -> tuple[FloatArray, FloatArray]:
    centre = square.mean(axis=0, dtype=np.float64)
    variances, axes = np.linalg.eigh(square - centre - centre[:, None] + centre.mean())
    kept = variances > 1e-5 * max(variances[-1], 1)  # the rest is float32's rounding
    return (axes[:, kept] / np.sqrt(variances[kept])).astype(np.float32), centre.astype(np.float32)
