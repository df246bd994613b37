"""Out-of-distribution detection: tell when a photo shows none of the events."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import log_softmax

from os2e.arrays import BoolArray, FloatArray, IntArray, unit_rows
from os2e.records import Record


class Rejection(Record):
    """A linear in-distribution score, and the threshold below which a photo is rejected."""

    weights: list[float]
    threshold: float

    def in_distribution_score(
        self, logits: FloatArray, affinities: Sequence[FloatArray]
    ) -> FloatArray:
        """How typical each photo is of its best event: (photos,).

        The fused `logits`, and each stream's `affinity`, are (photos, events).
        """
        return np.asarray(_best_event_features(logits, affinities) @ self.weights)

    def rejects(self, logits: FloatArray, affinities: Sequence[FloatArray]) -> BoolArray:
        """Which photos score below the threshold, and so show none of the events: (photos,)."""
        return self.in_distribution_score(logits, affinities) < self.threshold


def event_prototypes(features: FloatArray, labels: IntArray) -> FloatArray:
    """Each event's mean source features: (photos, features) -> (events, features)."""
    return np.stack([features[labels == event].mean(axis=0) for event in range(labels.max() + 1)])


def prototypes_by_fold(
    features: FloatArray, labels: IntArray, seen: IntArray, held_out: Iterable[IntArray]
) -> FloatArray:
    """Prototypes from the `seen` rows without each `held_out` set: (folds, events, features)."""
    rests = [np.setdiff1d(seen, rows) for rows in held_out]
    return np.array([event_prototypes(features[rest], labels[rest]) for rest in rests])


def affinity(features: FloatArray, prototypes: FloatArray) -> FloatArray:
    """Cosine similarity of photos to prototypes, centred on the latter's mean: (photos, events).

    Without centring, any nondescript picture would lie close to them all.
    """
    centre = prototypes.mean(axis=0)
    return unit_rows(features - centre) @ unit_rows(prototypes - centre).T


def fit_rejection(
    logits: FloatArray, affinities: Sequence[FloatArray], labels: IntArray, keep_known: float
) -> Rejection | None:
    """Fit on held-out photos of known events alone. None if they are too few for `keep_known`.

    Each photo also serves as an out-of-distribution example, with its own event's logit masked.
    """
    from sklearn.linear_model import LogisticRegression

    # The conformal rank: at most 1 - keep_known of known events' new photos fall below it.
    rank = int((len(labels) + 1) * (1 - keep_known) + 1e-9)
    if rank < 1:
        return None
    known = _best_event_features(logits, affinities)
    without_own = np.where(np.eye(logits.shape[1], dtype=bool)[labels], -np.inf, logits)
    both = np.concatenate([known, _best_event_features(without_own, affinities)])
    spread = both.std(axis=0) + 1e-9
    is_known = np.arange(len(both)) < len(known)
    fitted = LogisticRegression().fit((both - both.mean(axis=0)) / spread, is_known)
    weights = fitted.coef_[0].clip(min=0) / spread  # more evidence must never lower the score
    return Rejection(weights=weights.tolist(), threshold=np.sort(known @ weights)[rank - 1])


def _best_event_features(logits: FloatArray, affinities: Sequence[FloatArray]) -> FloatArray:
    """The log-probability and the affinities of each photo's best event: (photos, 1 + streams)."""
    best = np.arange(len(logits)), logits.argmax(axis=1)
    return np.stack([values[best] for values in (log_softmax(logits, axis=1), *affinities)], axis=1)
