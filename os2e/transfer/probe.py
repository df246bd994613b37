"""Linear probes: logistic regression on frozen features, with an optional zero-shot prior."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from os2e import progress
from os2e.arrays import FloatArray, IntArray
from os2e.data.folds import NEVER, even_sample
from os2e.transfer.calibration import balanced_weights, fit_temperature, log_priors

_CS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_PRIOR_WEIGHTS = (0.25, 0.5, 1.0)
_MAX_TUNING_PHOTOS = 4000
_MIN_NATS_SAVED = 2.0
"""The total log-loss that the zero-shot prior must save to be used; chance seldom saves this."""


class Linear(NamedTuple):
    """The weights and biases of a linear classifier."""

    weight: FloatArray
    """(events, features)"""
    bias: FloatArray


class Tuning(NamedTuple):
    """A probe's hyperparameters."""

    C: float
    """scikit-learn's C, on features centred and scaled to unit mean length."""
    prior_weight: float
    """The weights are regularised towards this multiple of the zero-shot classifier."""
    temperature: float = 1.0
    learnt_share: float = 1.0
    """The fraction that is kept of the learnt change from the prior."""


def fit_probe(
    features: FloatArray, labels: IntArray, events: int, tuning: Tuning, names: FloatArray | None
) -> Linear:
    """Fit a class-balanced logistic regression to `features` (photos, features).

    `names` holds the zero-shot weights (events, features) of the events' names, if there are any.
    """
    centre = np.average(features, axis=0, weights=balanced_weights(labels)).astype(np.float32)
    scale = max(float(np.sqrt(np.square(features - centre).sum(axis=1).mean())), 1e-6)
    prior = tuning.prior_weight * names if names is not None else np.zeros((events, len(centre)))
    offset = ((features - centre) @ prior.T + log_priors(labels, events)).astype(np.float32)
    x = np.c_[(features - centre) / scale, np.ones(len(features))].astype(np.float32)
    own = np.arange(len(labels)), labels

    def loss(flat: FloatArray) -> tuple[float, FloatArray]:
        logs = log_softmax(x @ flat.reshape(events, -1).T.astype(np.float32) + offset, axis=1)
        errors = np.exp(logs)
        errors[own] -= 1
        value = -logs[own].sum(dtype=np.float64) + flat @ flat / 2 / tuning.C
        return float(value), (errors.T @ x).ravel() + flat / tuning.C

    start = np.zeros(events * x.shape[1])
    options = {"maxiter": 200, "ftol": 1e-6}
    best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    learnt = tuning.learnt_share * best.x.reshape(events, -1)
    weight = learnt[:, :-1] / scale + prior
    bias = learnt[:, -1] - weight @ centre
    return Linear(weight / tuning.temperature, bias / tuning.temperature)


def tune_probe(
    features: FloatArray, labels: IntArray, folds: IntArray, names: FloatArray | None
) -> tuple[Tuning, Tuning]:
    """Cross-validate by log-loss: the best tuning without the zero-shot prior, and overall.

    Meaningless event names lose to a prior weight of zero, and so cost nothing.
    """
    events, sample = labels.max() + 1, even_sample(labels, _MAX_TUNING_PHOTOS)
    features, labels, folds = features[sample], labels[sample], folds[sample]
    if not (held := folds != NEVER).any():
        return Tuning(_CS[2], 0), Tuning(_CS[2], 0)
    losses = {}
    for prior_weight in progress.tracked((0.0,) if names is None else (0.0, *_PRIOR_WEIGHTS)):
        least = np.inf
        for tuning in (Tuning(C, prior_weight) for C in _CS):
            logits = out_of_fold(features, labels, folds, events, tuning, names)
            temperature, loss = fit_temperature(logits[held], labels[held])
            if loss > least:  # the loss is unimodal in C
                break
            least = loss
            penalty = _MIN_NATS_SAVED if prior_weight else 0
            losses[tuning._replace(temperature=temperature)] = loss * held.sum() + penalty
    ranked = sorted(losses, key=losses.__getitem__)
    return next(tuning for tuning in ranked if not tuning.prior_weight), ranked[0]


def out_of_fold(
    features: FloatArray,
    labels: IntArray,
    folds: IntArray,
    events: int,
    tuning: Tuning,
    names: FloatArray | None,
) -> FloatArray:
    """Each photo's logits from a probe that did not see its fold, or zeros: (photos, events)."""
    logits = np.zeros((len(labels), events))
    for fold in np.unique(folds[folds != NEVER]):
        held = folds == fold
        weight, bias = fit_probe(features[~held], labels[~held], events, tuning, names)
        logits[held] = features[held] @ weight.T + bias
    return logits
