"""Late fusion: a logistic regression on the features' held-out scores."""

import numpy as np
import scipy.optimize
from scipy.special import expit

from os2e.arrays import BoolArray, FloatArray
from os2e.relevance.exemplars import Exemplars, Scorer, combined

_PRIOR_WEIGHT, _RIDGE = 3.0, 0.05


def fused(scorers: list[Scorer], exemplars: Exemplars) -> tuple[Scorer, FloatArray]:
    """A scorer of log-odds that fuses the features' scorers, and each feature's share in it."""
    scores = np.stack([scorer.held_out[exemplars.judged] for scorer in scorers], axis=1)
    positive = exemplars.positive[exemplars.judged]
    # The features' scales are unrelated, so each is measured in the spread of its negatives.
    centre = scores[~positive].mean(axis=0)
    spread = np.maximum(scores[~positive].std(axis=0), 0.1 * scores.std(axis=0) + 1e-9)
    weights, offset = _logistic((scores - centre) / spread, positive)
    fusion = combined(scorers, weights / spread, offset - centre @ (weights / spread))
    return fusion, weights / (weights.sum() or 1)


def _logistic(scores: FloatArray, positive: BoolArray) -> tuple[FloatArray, float]:
    """Logistic regression with non-negative weights.

    A few positives cannot determine them, so they are regularised towards being proportional to
    each feature's mean score on the positives.
    """
    lift = np.maximum(scores[positive].mean(axis=0), 1e-3)
    prior, count = lift / lift.sum(), int(positive.sum())
    targets = np.where(positive, (count + 1) / (count + 2), 1 / (len(positive) - count + 2))

    def loss(values: FloatArray) -> tuple[float, FloatArray]:
        weights, logits = values[:-1], scores @ values[:-1] + values[-1]
        errors, away = expit(logits) - targets, weights - weights.sum() * prior
        value = (np.logaddexp(0, logits) - targets * logits).sum()
        value += _PRIOR_WEIGHT / 2 * away @ away + _RIDGE * weights @ weights
        slope = errors @ scores + _PRIOR_WEIGHT * (away - away @ prior) + 2 * _RIDGE * weights
        return float(value), np.r_[slope, errors.sum()]

    bounds = [(0, None)] * len(prior) + [(None, None)]
    best = scipy.optimize.minimize(loss, np.r_[prior, 0], jac=True, bounds=bounds).x
    return best[:-1], float(best[-1])
