"""Type aliases for the arrays that pass between modules, and two reductions of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
"""RGB, channels last: (height, width, 3), or a stack of such pictures."""


def unit_rows(vectors: FloatArray) -> FloatArray:
    """L2-normalise along the last axis. A zero vector stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12))


def class_means(values: FloatArray, labels: IntArray) -> FloatArray:
    """(photos, values) -> (classes, values). Every class must have a photo."""
    return np.stack([values[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
