"""The targets that the knowledge regime imitates (section 4.2)."""

import numpy as np

from os2e.arrays import FloatArray, IntArray

MIN_MASS = 0.01


def soft_codes(responses: FloatArray, selected: IntArray) -> FloatArray:
    """Responses cut to the selected concepts and renormalised: (photos, selected).

    Where those hold less than `MIN_MASS` of a photo's response, renormalising would blow up noise.
    Such a code sums to less than 1, so that the photo's share of the loss fades with its mass.
    """
    kept = responses[:, selected]
    return np.asarray(kept / np.maximum(kept.sum(axis=1, keepdims=True), MIN_MASS))
