"""Late fusion: a logistic regression on detectors' held-out scores."""

import numpy as np
import scipy.optimize
from scipy.special import expit

from os2e.arrays import BoolArray, FloatArray
from os2e.relevance.exemplars import Exemplars, Scorer, combined

_RIDGE = 0.05


def fused(scorers: list[Scorer], exemplars: Exemplars) -> tuple[Scorer, FloatArray]:
    """A scorer of log-odds that fuses the features' scorers, and each feature's share in it."""
    scores = np.stack([scorer.held_out[exemplars.judged] for scorer in scorers], axis=1)
    weights, offset, shares = fusion_weights(scores, exemplars.positive[exemplars.judged])
    return combined(scorers, weights, offset), shares


def fusion_weights(
    scores: FloatArray,
    positive: BoolArray,
    priors: FloatArray | float = 1.0,
    doubt: float = 0.0,
    prior_weight: float = 3.0,
) -> tuple[FloatArray, float, FloatArray]:
    """The non-negative weights and the offset that turn `scores` into log-odds, and the shares.

    `scores` is (items, members). A few positives cannot determine the weights, so they are
    regularised towards `priors` times each member's *lift*: its positives' mean score, less
    about `doubt` standard errors, so that a member that is right by chance gets nothing.
    """
    # The members' scales are unrelated, so each is measured in the spread of its negatives.
    centre = scores[~positive].mean(axis=0)
    spread = np.maximum(scores[~positive].std(axis=0), 0.1 * scores.std(axis=0) + 1e-9)
    standard = (scores - centre) / spread
    lift = standard[positive].mean(axis=0) - doubt / np.sqrt(positive.sum() + 3)
    prior = priors * np.maximum(lift, 1e-3)
    weights, offset = _logistic(standard, positive, prior / prior.sum(), prior_weight)
    return weights / spread, offset - centre @ (weights / spread), weights / (weights.sum() or 1)


def _logistic(
    scores: FloatArray, positive: BoolArray, prior: FloatArray, prior_weight: float
) -> tuple[FloatArray, float]:
    count = int(positive.sum())
    targets = np.where(positive, (count + 1) / (count + 2), 1 / (len(positive) - count + 2))

    def loss(values: FloatArray) -> tuple[float, FloatArray]:
        weights, logits = values[:-1], scores @ values[:-1] + values[-1]
        errors, away = expit(logits) - targets, weights - weights.sum() * prior
        value = (np.logaddexp(0, logits) - targets * logits).sum()
        value += prior_weight / 2 * away @ away + _RIDGE * weights @ weights
        slope = errors @ scores + prior_weight * (away - away @ prior) + 2 * _RIDGE * weights
        return float(value), np.r_[slope, errors.sum()]

    bounds = [(0, None)] * len(prior) + [(None, None)]
    best = scipy.optimize.minimize(loss, np.r_[prior, 0], jac=True, bounds=bounds).x
    return best[:-1], float(best[-1])
