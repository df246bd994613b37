"""Algorithm 1: greedily select concepts that are discriminative and diverse."""

import numpy as np
from numpy.typing import ArrayLike

from os2e.arrays import IntArray
from os2e.concepts.statistics import event_entropy


def select_concepts(event_given_concept: ArrayLike, k: int, diversity: float = 0.5) -> IntArray:
    """The indices of `k` concepts, in the order picked.

    `event_given_concept` is p(e|o), (concepts, events). Each pick minimises the entropy H(E|o)
    plus `diversity` (the paper's λ) times the mean inner product with the earlier picks.
    """
    p = np.asarray(event_given_concept, dtype=np.float64)
    if p.ndim != 2 or not np.all(p >= 0) or not np.allclose(p.sum(axis=1), 1, atol=1e-2):
        raise ValueError("event_given_concept must be (concepts, events), each row a distribution")
    if not 0 <= k <= len(p):
        raise ValueError(f"cannot select {k} of {len(p)} concepts")
    if not 0 <= diversity < np.inf:
        raise ValueError(f"diversity must be 0 or more, not {diversity}")

    entropy = event_entropy(p)
    similarity = np.zeros(len(p))
    picked = np.empty(k, dtype=np.int64)
    for count in range(k):
        best = picked[count] = np.argmin(entropy + diversity * similarity / max(count, 1))
        entropy[best] = np.inf
        similarity += p @ p[best]
    return picked
