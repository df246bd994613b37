"""Classifiers of frozen features that have a closed form."""

import numpy as np
import scipy.linalg

from os2e.arrays import FloatArray, IntArray, class_means
from os2e.transfer.probe import Linear

_SHRINKAGE = 2.0
"""Added to the covariance's diagonal, as a multiple of its mean."""
_SPREAD = 3.0
"""Of a photo's logits, so that a fitted temperature is near 1."""


def fit_discriminant(features: FloatArray, labels: IntArray) -> Linear:
    """Gaussian discriminant analysis, with one shrunk covariance and equally likely events."""
    means = class_means(features, labels)
    centre, residuals = means.mean(axis=0), features - means[labels]
    covariance, means = (residuals.T @ residuals).astype(np.float64), means - centre
    covariance[np.diag_indices_from(covariance)] += _SHRINKAGE * covariance.diagonal().mean() + 1e-6
    weight = scipy.linalg.cho_solve(scipy.linalg.cho_factor(covariance), means.T).T
    weight *= _SPREAD / max((means @ weight.T).std(axis=1).mean(), 1e-12)
    return Linear(weight, -(weight * (means / 2 + centre)).sum(axis=1))


def centred_zero_shot(features: FloatArray, labels: IntArray, names: FloatArray) -> Linear:
    """Zero-shot from the photos' mean, so that no name wins by suiting every photo."""
    return Linear(names, -names @ class_means(features, labels).mean(axis=0))
