"""A feature's kernel space over the training items, and kernel expansions that score new items."""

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
    """One feature's part of some detectors, each a weighted sum of kernels on basis items."""

    kernel: Kernel
    basis: FloatArray
    """Prepared rows: (basis, values)."""
    weights: FloatArray
    """(basis, detectors)"""
    offsets: FloatArray

    def scores(self, features: FloatArray) -> FloatArray:
        """Score features in chunks, to bound memory: (items, values) -> (items, detectors).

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
    """One feature's kernel on the training items, exact or approximated by kernel PCA.

    The basis is every training item, or with KPCA those that it was fitted on.
    """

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
        """Fit to `features` (items, values). Up to half of KPCA's basis goes to `rare` items."""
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
    def is_local(self) -> bool:
        """Whether its Gram matrix is of a kernel that vanishes with distance. KPCA centres it."""
        return self.kernel.kind != "linear" and self.factors is None

    @property
    def gram(self) -> Gram:
        """The training items' Gram matrix: whole if it is stored, and otherwise factored."""
        return Factored(np.asarray(self.factors)) if self.whole is None else Whole(self.whole)

    def expansion(self, coefficients: FloatArray) -> Expansion:
        """Turn coefficients on the training items (items, detectors) into an Expansion."""
        weights, offsets = coefficients, np.zeros(coefficients.shape[1])
        if self.factors is not None and self.projection is not None and self.centre is not None:
            support = coefficients.any(axis=1)
            weights = self.projection @ (self.factors[support].T @ coefficients[support])
            offsets = -self.centre @ weights
        used = weights.any(axis=1)
        return Expansion(self.kernel, self.basis[used], weights[used], offsets)

    def save(self, folder: Path) -> None:
        """Write the kernel and the arrays to `folder`."""
        self.kernel.save(folder / _KERNEL)
        for name, values in vars(self).items():
            if isinstance(values, np.ndarray):
                np.save(folder / f"{name}.npy", values)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote. Arrays are memory-mapped, so only the rows in use are read."""
        arrays = {file.stem: np.asarray(np.load(file, "c")) for file in folder.glob("*.npy")}
        return cls(Kernel.load(folder / _KERNEL), **arrays)


def _principal_axes(square: FloatArray) -> tuple[FloatArray, FloatArray]:
    centre = square.mean(axis=0, dtype=np.float64)
    variances, axes = np.linalg.eigh(square - centre - centre[:, None] + centre.mean())
    kept = variances > 1e-5 * max(variances[-1], 1)  # the rest is float32's rounding
    return (axes[:, kept] / np.sqrt(variances[kept])).astype(np.float32), centre.astype(np.float32)
