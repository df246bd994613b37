"""Linear probes: logistic regression on frozen features, with an optional zero-shot prior."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.data.folds import NEVER, even_sample
from os2e.parallel import ahead
from os2e.transfer.calibration import balanced_weights, fit_temperature, log_priors

_CS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_PRIOR_WEIGHTS = (0.25, 0.5, 1.0)
_MAX_TUNING_PHOTOS = 4000
_ENOUGH_HELD_OUT = 400
"""The loss is flat near its least, so more folds would choose no better."""
_MIN_NATS_SAVED = 2.0
"""The total log-loss that the zero-shot prior must save to be used; chance seldom saves this."""


class Linear(NamedTuple):
    """The weights and biases of a linear classifier."""

    weight: FloatArray
    """(events, features)"""
    bias: FloatArray

    def logits(self, features: FloatArray) -> FloatArray:
        """(photos, features) -> (photos, events)."""
        return np.asarray(features @ self.weight.T + self.bias)

    def times(self, factor: float) -> "Linear":
        """The classifier whose logits are this multiple."""
        return Linear(factor * self.weight, factor * self.bias)


class Tuning(NamedTuple):
    """A probe's hyperparameters."""

    C: float
    """scikit-learn's C, on features centred and scaled to unit mean length."""
    prior_weight: float
    """The weights are regularised towards this multiple of the zero-shot classifier."""
    temperature: float = 1.0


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
    options = {"maxiter": 200, "maxcor": 5, "ftol": 1e-6}
    best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    learnt = best.x.reshape(events, -1)
    weight = learnt[:, :-1] / scale + prior
    bias = learnt[:, -1] - weight @ centre
    return Linear(weight, bias).times(1 / tuning.temperature)


def tune_probe(
    features: FloatArray, labels: IntArray, folds: IntArray, names: FloatArray | None
) -> tuple[Tuning, Tuning]:
    """Cross-validate by log-loss: the best tuning without the zero-shot prior, and overall.

    Meaningless event names lose to a prior weight of zero, and so cost nothing.
    """
    events, sample = labels.max() + 1, even_sample(labels, _MAX_TUNING_PHOTOS)
    features, labels, folds = features[sample], labels[sample], folds[sample]
    present, counts = np.unique(folds[folds != NEVER], return_counts=True)
    if not len(present):
        return Tuning(_CS[2], 0), Tuning(_CS[2], 0)
    held = [folds == f for f in present[: np.searchsorted(counts.cumsum(), _ENOUGH_HELD_OUT) + 1]]
    truth = np.concatenate([labels[rows] for rows in held])

    @cache
    def tried(C: float, prior_weight: float) -> tuple[float, Tuning]:
        def logits(rows: BoolArray) -> FloatArray:
            probe = fit_probe(
                features[~rows], labels[~rows], events, Tuning(C, prior_weight), names
            )
            return probe.logits(features[rows])

        temperature, loss = fit_temperature(np.concatenate([*ahead(logits, held)]), truth)
        penalty = _MIN_NATS_SAVED if prior_weight else 0
        return loss * len(truth) + penalty, Tuning(C, prior_weight, temperature)

    plain = _least(lambda C: tried(C, 0.0), _CS, 2)
    if names is None:
        return plain[1], plain[1]
    C = _least(lambda C: tried(C, _PRIOR_WEIGHTS[1]), _CS, 1)[1].C
    return plain[1], min(plain, _least(lambda weight: tried(C, weight), _PRIOR_WEIGHTS, 1))[1]


def _least(
    tried: Callable[[float], tuple[float, Tuning]], values: Sequence[float], at: int
) -> tuple[float, Tuning]:
    """Walk downhill from `values[at]`, as the loss is unimodal."""
    while True:
        near = range(max(at - 1, 0), min(at + 2, len(values)))
        if (best := min(near, key=lambda place: tried(values[place]))) == at:
            return tried(values[at])
        at = best
