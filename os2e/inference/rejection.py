"""Out-of-distribution detection: tell when a photo shows none of the events."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.special import bdtr

from os2e.arrays import FloatArray
from os2e.records import Record

Cues = Mapping[str, FloatArray]
"""Each photo's CONFIDENCE, and each stream's `EventStatistics.cues` as "STREAM/CUE"."""
CONFIDENCE = "confidence"
"""The log-probability of the closest event."""

_OF_CONFIDENCE = 2.0
_WITH_NAMES = {"cosine": 10.0, "affinity": 10.0, "words": 1.0, "names": 1.0}
_WITHOUT_NAMES = {"cosine": 10.0, "affinity": 10.0, "words": 2.0}
"""The cues' weights, which a run cannot fit: it has no pictures that show no event."""
_ASSURANCE = 0.95
"""The chance, over the draw of the held-out photos, that the share asked for is really kept."""
FAR_OFF = 8.0
"""On the built-in backbones, unrelated pictures seldom score this, so no threshold need pass it."""


class Rejection(Record):
    """A linear in-distribution score, and the threshold below which a photo is rejected."""

    weights: dict[str, float]
    """By cue."""
    threshold: float
    flattens: bool = True
    """Whether a rejected photo's probabilities are pulled towards equal ones."""

    def score(self, cues: Cues) -> FloatArray:
        """How typical each photo is of the events: (photos,)."""
        return np.asarray(sum(weight * cues[name] for name, weight in self.weights.items()))

    def flattened(self, probabilities: FloatArray, scores: FloatArray) -> FloatArray:
        """The same order of events, but no certainty where none of them is likely to be right."""
        kept = np.exp((scores - self.threshold).clip(-10, 0) / 2) / 4
        kept = np.where((scores < self.threshold) & self.flattens, kept, 1)[:, None]
        return np.asarray(kept * probabilities + (1 - kept) / probabilities.shape[1])


def fit_rejection(
    cues: Cues, keep_known: float, *, named: Collection[str] = (), ceiling: float = np.inf
) -> Rejection | None:
    """Fit on held-out photos of known events alone. None if they are too few for `keep_known`.

    The events' names count in the streams that are `named`. Streams with words outvote the others.
    """
    count = len(cues[CONFIDENCE])
    if (count + 1) * (1 - keep_known) < 1 - 1e-9:
        return None
    streams = list(dict.fromkeys(name.partition("/")[0] for name in cues if name != CONFIDENCE))
    streams = [stream for stream in streams if f"{stream}/words" in cues] or streams
    weights = {CONFIDENCE: _OF_CONFIDENCE} | {
        f"{stream}/{cue}": weight / len(streams)
        for stream in streams
        for cue, weight in (_WITH_NAMES if stream in named else _WITHOUT_NAMES).items()
        if f"{stream}/{cue}" in cues
    }
    scores = np.sort(Rejection(weights=weights, threshold=0).score(cues))
    # A tolerance limit: of new photos of known events, at most 1 - keep_known fall below this rank.
    rank = int((bdtr(np.arange(count), count, 1 - keep_known) < 1 - _ASSURANCE).sum())
    return Rejection(weights=weights, threshold=min(scores[max(rank - 1, 0)], ceiling))
