"""What tells a photo of a known event from an out-of-distribution one, given its features.

Only means over each event's training photos are kept, so a shared bundle holds no photo's features.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from os2e.arrays import FloatArray, IntArray, class_means, unit_rows

_TYPICAL = 3.0
"""A word is half the events' own where an event's photos give it this many times an even share."""
_POOR_NAME_NATS = 1.0
"""How far below the median a name may suit its own photos. A poorer one is lifted to that."""


@dataclass(frozen=True)
class EventStatistics:
    """One stream's summary of the training photos. All but `prototypes` need a text tower."""

    prototypes: FloatArray
    """The mean source features: (events, features)."""
    words: FloatArray | None = None
    """The classifier of everyday objects, scenes and people: (words, features)."""
    word_given_event: FloatArray | None = None
    """p(word | event): (events, words)."""
    names: FloatArray | None = None
    """The zero-shot classifier of the events: (events, features)."""
    name_biases: FloatArray | float = 0.0

    @classmethod
    def of(
        cls,
        features: FloatArray,
        labels: IntArray,
        words: FloatArray | None = None,
        names: FloatArray | None = None,
    ) -> Self:
        """From training photos of every event: (photos, features)."""
        prototypes, features = class_means(features, labels), unit_rows(features)
        if words is None or names is None:
            return cls(prototypes)
        logits = features @ words.T
        word_given_event = class_means(softmax(logits, axis=1), labels)
        odds = np.einsum("nd,nd->n", features, names[labels]) - _foreign(logits, word_given_event)
        own = class_means(odds[:, None], labels)[:, 0]
        biases = np.maximum(np.median(own) - _POOR_NAME_NATS - own, 0)
        return cls(prototypes, words, word_given_event, names, biases)

    def arrays(self) -> dict[str, FloatArray]:
        """What a bundle stores of it. The words come with the source network."""
        own = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return {name: each.astype(np.float32) for name, each in own.items() if name != "words"}

    def cues(self, features: FloatArray, closest: IntArray) -> dict[str, FloatArray]:
        """Each cue's value for each photo, higher for a known event's: (photos,)."""
        centre, unit = self.prototypes.mean(axis=0), unit_rows(features)
        # Uncentred, any nondescript picture is near every event; centred, a far one may seem near.
        affinities = unit_rows(features - centre) @ unit_rows(self.prototypes - centre).T
        found = {
            "cosine": (unit @ unit_rows(self.prototypes).T).max(axis=1),
            "affinity": affinities.max(axis=1),
            "closest-affinity": affinities[np.arange(len(features)), closest],
        }
        if self.words is None or self.word_given_event is None or self.names is None:
            return found
        logits, named = unit @ self.words.T, unit @ self.names.T + self.name_biases
        overlap = np.sqrt(softmax(logits, axis=1)) @ np.sqrt(self.word_given_event).T
        return found | {
            "words": np.log(overlap.max(axis=1) + 1e-9),  # Bhattacharyya's coefficient
            "names": named.max(axis=1) - _foreign(logits, self.word_given_event),
        }


def _foreign(logits: FloatArray, word_given_event: FloatArray) -> FloatArray:
    """How well the words that the training photos do not match suit each photo, in nats."""
    typical = word_given_event.max(axis=0) * word_given_event.shape[1] / _TYPICAL
    return np.asarray(logsumexp(logits - np.log1p(typical), axis=1))
