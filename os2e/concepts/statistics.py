"""The statistics of section 3: o is a concept (an object, a scene), e an event."""

import numpy as np
import scipy.special

from os2e.arrays import FloatArray, IntArray


def concept_given_event(responses: FloatArray, labels: IntArray) -> FloatArray:
    """p(o|e) (eq. 1): responses (photos, concepts), labels (photos,) -> (events, concepts)."""
    events = range(labels.max() + 1)
    return np.stack([responses[labels == e].mean(axis=0, dtype=np.float64) for e in events])


def event_prior(labels: IntArray) -> FloatArray:
    """p(e) (eq. 2): (photos,) -> (events,)."""
    return np.bincount(labels) / len(labels)


def concept_prior(concept_given_event: FloatArray, event_prior: FloatArray) -> FloatArray:
    """p(o) (eq. 3): (events, concepts), (events,) -> (concepts,)."""
    return event_prior @ concept_given_event


def event_given_concept(concept_given_event: FloatArray, event_prior: FloatArray) -> FloatArray:
    """p(e|o) by Bayes' rule: (events, concepts), (events,) -> (concepts, events).

    A concept that never responds tells nothing, so it gets the uniform distribution.
    """
    joint = concept_given_event.T * event_prior
    marginal = joint.sum(axis=1, keepdims=True)
    uniform = np.full_like(joint, 1 / len(event_prior))
    return np.asarray(np.divide(joint, marginal, out=uniform, where=marginal > 0))


def event_entropy(event_given_concept: FloatArray) -> FloatArray:
    """H(E|o) in bits (eq. 5): (concepts, events) -> (concepts,). Low means telling."""
    return np.asarray(scipy.special.entr(event_given_concept).sum(axis=1) / np.log(2))
