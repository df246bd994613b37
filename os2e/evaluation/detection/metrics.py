"""NIST's measures of one event's scores. A *detection* is a score above the threshold."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.data.dataset import POSITIVE, UNSURE
from os2e.evaluation.metrics import average_precision

FALSE_ALARM_COST = 12.4875
"""A false alarm's cost relative to a miss: (1 - 0.001) / (80 × 0.001), from NIST MED's costs."""
_OPERATING_RATIO = 12.5
_LEAST_THRESHOLD = 0.1


class Measures(NamedTuple):
    """One event's average precision, detection costs (NDC) and miss rate."""

    ap: float
    ndc: float
    min_ndc: float
    pmiss: float
    """The miss rate where the DET curve crosses Pmiss : Pfa = 12.5 : 1."""


def det_curve(scores: FloatArray, positive: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Pfa and Pmiss as the threshold falls, from rejecting everything to accepting everything."""
    order = np.argsort(-scores, kind="stable")
    ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(scores) - 1]
    hits, alarms = (np.r_[0, each[order].cumsum()[ends]] for each in (positive, ~positive))
    return alarms / alarms[-1], 1 - hits / hits[-1]


def ndc(pfa: FloatArray, pmiss: FloatArray) -> FloatArray:
    """The normalised detection cost (NDC) of false-alarm and miss rates. 0 is perfect."""
    return pmiss + FALSE_ALARM_COST * pfa


def measures(scores: FloatArray, positive: BoolArray, threshold: float) -> Measures:
    """Evaluate one event's `scores` (items,). `positive` (items,) must hold both classes."""
    pfa, pmiss = det_curve(scores, positive)
    detected = scores > threshold
    return Measures(
        ap=average_precision(scores, positive),
        ndc=float(ndc(detected[~positive].mean(), 1 - detected[positive].mean())),
        min_ndc=float(ndc(pfa, pmiss)[1:].min()),  # NIST leaves out rejecting everything
        pmiss=float(np.interp(0, _OPERATING_RATIO * pfa - pmiss, pmiss)),
    )


def cheapest_threshold(positive_share: float) -> float:
    """The probability above which detecting lowers NDC, for a detector calibrated at that share."""
    return float(expit(np.log(FALSE_ALARM_COST * positive_share / (1 - positive_share))))


def best_f1_threshold(probabilities: FloatArray) -> float:
    """For calibrated probabilities, it is half of the greatest F1 that they let one expect."""
    hits = np.sort(probabilities)[::-1].cumsum()
    expected = 2 * hits / (np.arange(1, len(hits) + 1) + hits[-1])
    return max(float(expected.max()) / 2, _LEAST_THRESHOLD)


def thresholds(log_odds: FloatArray, roles: IntArray) -> tuple[float, float]:
    """One event's default threshold and NIST's, from the training items' held-out scores."""
    if POSITIVE not in roles:  # nothing says how common the event is
        return 0.5, 0.5
    judged = roles != UNSURE
    share = float((roles[judged] == POSITIVE).mean())
    return best_f1_threshold(expit(log_odds[judged])), cheapest_threshold(share)
