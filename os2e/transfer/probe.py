"""Logistic regression on frozen features, optionally leaning on what the events' names say."""

from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from os2e import progress
from os2e.arrays import FloatArray, IntArray
from os2e.inference.calibration import balanced_weights, fit_temperature

_FREEDOMS = (1.0, 3.0, 10.0, 30.0, 100.0)
_TRUSTS = (0.25, 0.5, 1.0)
_FOLDS = 4
_MAX_TUNING_PHOTOS = 4000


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


def fit_probe(
    features: FloatArray, labels: IntArray, events: int, tuning: Tuning, names: FloatArray | None
) -> Linear:
    """Class-balanced. `features` is (photos, features); `names` the zero-shot weights, if any."""
    centre = features.mean(axis=0)
    scale = max(float(np.sqrt(np.square(features - centre).sum(axis=1).mean())), 1e-6)
    prior = tuning.trust * names if names is not None else np.zeros((events, len(centre)))
    offset = ((features - centre) @ prior.T).astype(np.float32)
    x = np.c_[(features - centre) / scale, np.ones(len(features))].astype(np.float32)
    importance = balanced_weights(labels).astype(np.float32)
    own = np.arange(len(labels)), labels

    def loss(flat: FloatArray) -> tuple[float, FloatArray]:
        logs = log_softmax(x @ flat.reshape(events, -1).T.astype(np.float32) + offset, axis=1)
        errors = np.exp(logs)
        errors[own] -= 1
        value = -(importance * logs[own]).sum(dtype=np.float64) + flat @ flat / 2 / tuning.freedom
        return float(value), ((errors.T * importance) @ x).ravel() + flat / tuning.freedom

    start = np.zeros(events * x.shape[1])
    options = {"maxiter": 200, "ftol": 1e-6}
    best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    learnt = best.x.reshape(events, -1)
    weight = learnt[:, :-1] / scale + prior
    bias = learnt[:, -1] - weight @ centre
    return Linear(weight / tuning.temperature, bias / tuning.temperature)


def tune_probe(
    features: FloatArray, labels: IntArray, names: FloatArray | None, seed: int
) -> tuple[Tuning, Tuning]:
    """The best tuning without the names, and the best of all, by cross-validated log-loss.

    Names that mean nothing lose to a trust of zero, and so cost nothing.
    """
    events = labels.max() + 1
    ranks = _ranks_within_event(labels, seed)
    sample = np.argsort(ranks, kind="stable")[:_MAX_TUNING_PHOTOS]
    trusts = (0.0,) if names is None else (0.0, *_TRUSTS)
    losses = {}
    for freedom, trust in progress.tracked(list(product(_FREEDOMS, trusts))):
        tuning = Tuning(freedom, trust)
        logits = out_of_fold(features[sample], labels[sample], events, tuning, names, seed)
        temperature, loss = fit_temperature(logits, labels[sample])
        losses[tuning._replace(temperature=temperature)] = loss
    ranked = sorted(losses, key=losses.__getitem__)
    return next(tuning for tuning in ranked if not tuning.trust), ranked[0]


def out_of_fold(
    features: FloatArray,
    labels: IntArray,
    events: int,
    tuning: Tuning,
    names: FloatArray | None,
    seed: int,
) -> FloatArray:
    """Each photo's logits from a probe that did not see it: (photos, events)."""
    folds = (_ranks_within_event(labels, seed) + labels) % _FOLDS
    logits = np.zeros((len(labels), events))
    for fold in np.unique(folds):
        held = folds == fold
        if not held.all():
            weight, bias = fit_probe(features[~held], labels[~held], events, tuning, names)
            logits[held] = features[held] @ weight.T + bias
    return logits


def _ranks_within_event(labels: IntArray, seed: int) -> IntArray:
    """0, 1, 2, ... dealt at random to each event's photos."""
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    ranks = np.empty_like(labels)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
