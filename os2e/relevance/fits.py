"""How the stages store one event's fitted detectors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e.arrays import FloatArray
from os2e.records import Record
from os2e.relevance.spaces import Expansion, Space

OURS, FUSED = "ours", "fused"
PAPER, FAMILIARITY = ("paper", FUSED), ("familiarity", FUSED)
FIT_RESULT = "fit.json"
Method = tuple[str, str]
"""A learner, and a feature or a fusion."""


class Fitted(NamedTuple):
    """A `Scorer` of stretches, with what it takes to score whole items."""

    coefficients: FloatArray
    """(features, training stretches)"""
    offset: float
    held_out: FloatArray
    """Each training item's pooled score from a fit without it: (items,)."""
    temperature: float


class FitResult(Record):
    """What fitting one event's detector found, for the report."""

    shares: dict[str, float]
    """Each feature's share of the detector, and as "event names" that of the event's name."""
    name_weights: dict[str, float]
    """By stream, the factor of the name's score in the log-odds."""
    levels: list[int]
    """The related exemplars' relevance levels."""
    objectives: list[list[float]]
    """The objective J, by round and then by feature."""


def save_scorers(folder: Path, scorers: Mapping[Method, Fitted]) -> None:
    """Write the scorers to one file in `folder`."""
    arrays = map(np.array, zip(*scorers.values(), strict=True))
    named = dict(zip(Fitted._fields, arrays, strict=True))
    np.savez_compressed(folder / "scorers.npz", allow_pickle=False, methods=list(scorers), **named)


def load_scorers(folder: Path) -> dict[Method, Fitted]:
    """Read what `save_scorers` wrote to `folder`."""
    with np.load(folder / "scorers.npz") as stored:
        scorers = map(Fitted, *(stored[field] for field in Fitted._fields))
        return dict(zip(map(tuple, stored["methods"].tolist()), scorers, strict=True))


def expansions(spaces: Mapping[str, Path], scorers: Sequence[Fitted]) -> dict[str, Expansion]:
    """Split the scorers into one kernel expansion a feature, whose scores sum to theirs.

    `spaces` holds the folder of each feature's saved Space.
    """
    found = {}
    for place, (name, folder) in enumerate(spaces.items()):
        part = Space.load(folder).expansion(np.stack([s.coefficients[place] for s in scorers], 1))
        shared = np.array([scorer.offset for scorer in scorers]) / len(spaces)
        found[name] = part._replace(offsets=part.offsets + shared)
    return found
