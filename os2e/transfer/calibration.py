"""Temperature scaling and class balancing, and tests of one classifier against another."""

import numpy as np
from scipy.special import log_softmax

from os2e.arrays import FloatArray, IntArray

CHANCE = 1.645
"""Standard errors that a difference may reach by chance: one-sided, at 5%."""
_TEMPERATURES = (0.05, 20.0)


def log_of(probabilities: FloatArray) -> FloatArray:
    """The natural logarithm in float64, floored so that a probability of 0 stays finite."""
    return np.log(np.maximum(probabilities, 1e-30, dtype=np.float64))


def balanced_weights(labels: IntArray) -> FloatArray:
    """Weights with a mean of 1, under which every event present counts the same: (photos,)."""
    weights = 1 / np.bincount(labels)[labels]
    return np.asarray(weights / weights.mean())


def balanced_accuracy(scores: FloatArray, labels: IntArray) -> float:
    """Mean per-class accuracy over the events present, rounded so that equal counts tie."""
    right = scores.argmax(axis=1) == labels
    return round(float(np.average(right, weights=balanced_weights(labels))), 9)


def log_priors(labels: IntArray, events: int) -> FloatArray:
    """The log of each event's frequency relative to the average event's: (events,).

    Added to the logits in training and left off afterwards, they make a classifier that treats all
    events as equally common (Menon et al.'s logit adjustment).
    """
    counts = np.maximum(np.bincount(labels, minlength=events), 1)
    return np.asarray(np.log(counts / counts.mean()), dtype=np.float32)


def cautious_targets(labels: IntArray, events: int) -> FloatArray:
    """One-hot targets with label smoothing of 1/(n+2), so that few photos teach no certainty."""
    doubt = 1 / (len(labels) + 2)
    targets = np.full((len(labels), events), doubt / (events - 1))
    targets[np.arange(len(labels)), labels] = 1 - doubt
    return targets


def fit_temperature(logits: FloatArray, labels: IntArray) -> tuple[float, float]:
    """The temperature with the least log-loss on logits (photos, events), and that loss."""
    import scipy.optimize  # slow to load, and prediction does without

    targets = cautious_targets(labels, logits.shape[1]) * balanced_weights(labels)[:, None]

    def loss(log_temperature: float) -> float:
        return float(-(targets * log_softmax(logits / np.exp(log_temperature), axis=1)).sum())

    best = scipy.optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded")
    return float(np.exp(best.x)), float(best.fun / len(labels))


def loses_less(
    logits: FloatArray, rival: FloatArray, labels: IntArray, standard_errors: float = 0.0
) -> bool:
    """Whether `logits` have the lower log-loss, by a nat in all and by so many standard errors.

    Each side gets its best temperature, so that mere confidence earns nothing.
    """
    ours, theirs = (
        log_softmax(each / fit_temperature(each, labels)[0], axis=1)[np.arange(len(labels)), labels]
        for each in (logits, rival)
    )
    gains = balanced_weights(labels) * (ours - theirs)
    return bool(gains.sum() > max(standard_errors * gains.std() * np.sqrt(len(gains)), 1))


def errs_less(scores: FloatArray, rival: FloatArray, labels: IntArray) -> bool:
    """Whether `scores` have the higher mean per-class accuracy, by more than CHANCE."""
    ours, theirs = (each.argmax(axis=1) == labels for each in (scores, rival))
    gains = balanced_weights(labels) * (ours * 1.0 - theirs)
    return bool(gains.sum() > CHANCE * np.linalg.norm(gains))
