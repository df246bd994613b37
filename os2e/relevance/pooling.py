"""From the scores of a clip's stretches to the clip's, and back to the stretches to learn from."""

from collections.abc import Callable

import numpy as np
import scipy.optimize
from scipy.special import expit

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED, UNSURE
from os2e.relevance.exemplars import Exemplars

_TAIL, _FEWEST_IN_TAIL = 0.1, 5
_ROUNDS = 3
_KEPT_FROM = 0.6
"""The share of the way from the negatives' mean score to that of a clip's best stretch."""


def tail_scale(negatives: FloatArray) -> float:
    """The scale τ at which the negatives' scores thin out, as exp(-score / τ), in their tail."""
    count = max(round(_TAIL * len(negatives)), _FEWEST_IN_TAIL)
    top = np.sort(negatives)[-count - 1 :]
    return max(float(top.mean() - top[0]), 0.1 * float(negatives.std()), 1e-3)


def pooled(scores: FloatArray, owners: IntArray, temperature: FloatArray | float) -> FloatArray:
    """τ log mean exp(score / τ) over each item's stretches: (stretches, ...) -> (items, ...).

    `owners` (stretches,) is each one's item, rising from 0. Stretches that agree give their own
    score, and one that stands out among n loses τ log n. By Markov's inequality, the chance that
    negative stretches pool to over t is at most E exp((score - t) / τ), whatever n is.
    """
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    best = np.maximum.reduceat(scores, firsts)
    totals = np.add.reduceat(np.exp((scores - best[owners]) / temperature), firsts)
    return np.asarray(best + temperature * np.log(totals.T / np.bincount(owners)).T)


def located(
    exemplars: Exemplars, owners: IntArray, held_out: Callable[[Exemplars], FloatArray]
) -> Exemplars:
    """Leave out the stretches of positive and related clips that do not show the event.

    This is multiple-instance learning: all start with their clip's role, and a few times over,
    those stay that `held_out` scores nearly as high as the clip's best.
    """
    bagged = np.isin(exemplars.roles, (POSITIVE, RELATED))
    chosen, firsts = exemplars, np.flatnonzero(np.diff(owners, prepend=-1))
    for _ in range(_ROUNDS if (np.bincount(owners)[owners[bagged]] > 1).any() else 0):
        scores = held_out(chosen)
        low, best = scores[exemplars.roles == NEGATIVE].mean(), np.maximum.reduceat(scores, firsts)
        least = np.minimum(low + _KEPT_FROM * (best - low), best)[owners]
        roles = np.where(bagged & (scores < least), UNSURE, exemplars.roles)
        chosen = exemplars._replace(roles=roles)
    return chosen


def calibrating_offset(log_odds: FloatArray, positive: BoolArray) -> float:
    """What to add to items' log-odds, so that the probabilities add up to the positives' count."""
    reach = float(np.abs(log_odds).max()) + 30
    return float(
        scipy.optimize.brentq(lambda at: expit(log_odds + at).sum() - positive.sum(), -reach, reach)
    )
