"""How well an event's name or description fits an item, by an image-text model."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from os2e.arrays import FloatArray, unit_rows

_RIVAL_WORDS = 10
"""Another event's name counts as this many everyday words, as the archive is known to hold it."""
_CHUNK = 1024


class NameHead(NamedTuple):
    """Two zero-shot classifiers of one network's unit features."""

    names: FloatArray
    """(events, values)"""
    words: FloatArray
    """The built-in vocabularies: (words, values)."""

    def scores(self, features: FloatArray) -> FloatArray:
        """The log-odds of each name against the words and the other names: (items, events)."""
        names, words = (np.asarray(each, dtype=np.float64) for each in self)
        scores = np.empty((len(features), len(names)))
        for start in range(0, len(features), _CHUNK):
            rows = unit_rows(features[start : start + _CHUNK].astype(np.float64))
            logits = rows @ names.T - logsumexp(rows @ words.T, axis=1, keepdims=True)
            odds = np.exp(logits)
            rivals = odds @ (1 - np.eye(len(names)))
            scores[start : start + _CHUNK] = logits - np.log1p(_RIVAL_WORDS * rivals)
        return scores
