"""Logistic regression on frozen features, optionally leaning on what the events' names say."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from os2e import progress
from os2e.arrays import FloatArray, IntArray
from os2e.data.folds import NEVER, even_sample
from os2e.inference.calibration import balanced_weights, fit_temperature, log_priors

_FREEDOMS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_TRUSTS = (0.25, 0.5, 1.0)
_MAX_TUNING_PHOTOS = 4000
_PROOF = 2.0
"""The nats that the names must save over all photos, which chance seldom gives them."""


class Linear(NamedTuple):
    weight: FloatArray
    """(events, features)"""
    bias: FloatArray


class Tuning(NamedTuple):
    freedom: float
    """scikit-learn's C, on features centred and scaled to unit mean length."""
    trust: float
    """How much of the names' classifier the weights are pulled towards, instead of zero."""
    temperature: float = 1.0
    learnt_share: float = 1.0
    """How much is kept of what the photos add to the names' classifier."""


def fit_probe(
    features: FloatArray, labels: IntArray, events: int, tuning: Tuning, names: FloatArray | None
) -> Linear:
    """For equally common events. `features` is (photos, features); `names` zero-shot weights."""
    centre = np.average(features, axis=0, weights=balanced_weights(labels)).astype(np.float32)
    scale = max(float(np.sqrt(np.square(features - centre).sum(axis=1).mean())), 1e-6)
    prior = tuning.trust * names if names is not None else np.zeros((events, len(centre)))
    offset = ((features - centre) @ prior.T + log_priors(labels, events)).astype(np.float32)
    x = np.c_[(features - centre) / scale, np.ones(len(features))].astype(np.float32)
    own = np.arange(len(labels)), labels

    def loss(flat: FloatArray) -> tuple[float, FloatArray]:
        logs = log_softmax(x @ flat.reshape(events, -1).T.astype(np.float32) + offset, axis=1)
        errors = np.exp(logs)
        errors[own] -= 1
        value = -logs[own].sum(dtype=np.float64) + flat @ flat / 2 / tuning.freedom
        return float(value), (errors.T @ x).ravel() + flat / tuning.freedom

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
    """The best tuning without the names, and the best of all, by log-loss across the `folds`.

    Names that mean nothing lose to a trust of zero, and so cost nothing.
    """
    events, sample = labels.max() + 1, even_sample(labels, _MAX_TUNING_PHOTOS)
    features, labels, folds = features[sample], labels[sample], folds[sample]
    if not (held := folds != NEVER).any():
        return Tuning(_FREEDOMS[2], 0), Tuning(_FREEDOMS[2], 0)
    losses = {}
    for trust in progress.tracked((0.0,) if names is None else (0.0, *_TRUSTS)):
        least = np.inf
        for tuning in (Tuning(freedom, trust) for freedom in _FREEDOMS):
            logits = out_of_fold(features, labels, folds, events, tuning, names)
            temperature, loss = fit_temperature(logits[held], labels[held])
            if loss > least:  # it has one valley
                break
            least = loss
            proof = _PROOF if trust else 0
            losses[tuning._replace(temperature=temperature)] = loss * held.sum() + proof
    ranked = sorted(losses, key=losses.__getitem__)
    return next(tuning for tuning in ranked if not tuning.trust), ranked[0]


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
