"""How much an item resembles the training items, and what it costs its score if it does not."""

from collections.abc import Sequence

import numpy as np

from os2e.arrays import BoolArray, FloatArray
from os2e.relevance.exemplars import Exemplars, Scorer, combined
from os2e.relevance.grams import Gram
from os2e.relevance.regression import Regression

_MAX_ITEMS = 1000
_USUAL_PERCENTILE, _ALLOWANCE = 10, 0.9
_PENALTY = 8.0
"""In log-odds, for each factor of e by which the familiarity falls short."""


def fit_familiarity(grams: Sequence[Gram], local: BoolArray, exemplars: Exemplars) -> Scorer:
    """A scorer that is above 1 for nearly all held-out items, and near 0 far from every item.

    It is a regression of the constant 1, on the features whose kernels are `local` (features,):
    those that vanish with distance. With none, it is 1 everywhere.
    """
    ones = np.ones(len(exemplars.roles))
    fits = [
        Regression(grams, mix, exemplars, exemplars.judged, _MAX_ITEMS).scorer(ones, centred=False)
        for mix in np.eye(len(grams))[local]
    ]
    if not fits:
        return Scorer(np.zeros((len(grams), len(ones))), 1.0, ones)
    totals = np.sum([fit.held_out for fit in fits], axis=0)
    # A rare event's positives may all be unlike the other items.
    usual = np.percentile(totals[exemplars.judged], _USUAL_PERCENTILE)
    usual = min(usual, np.median(totals[exemplars.positive]))
    return combined(fits, np.full(len(fits), 1 / max(_ALLOWANCE * usual, 1e-3)))


def penalty(familiarity: FloatArray) -> FloatArray:
    """What to take off the log-odds: nothing at a familiarity of 1 or more."""
    return np.asarray(-_PENALTY * np.log(np.clip(familiarity, 0.01, 1)))
