"""What the stages learn of one event, and how they store it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from os2e.records import Record
from os2e.relevance.exemplars import Scorer
from os2e.relevance.spaces import Expansion, Space

OURS, FUSED = "ours", "fused"
LESSON = "lesson.json"
Method = tuple[str, str]
"""A learner, and a feature or a fusion."""


class Lesson(Record):
    shares: list[float]
    """Of each feature in the fusion."""
    levels: list[int]
    """Of the related exemplars."""
    objectives: list[list[float]]
    """By round and feature."""


def save_scorers(folder: Path, scorers: Mapping[Method, Scorer]) -> None:
    arrays = map(np.array, zip(*scorers.values(), strict=True))
    named = dict(zip(Scorer._fields, arrays, strict=True))
    np.savez_compressed(folder / "scorers.npz", allow_pickle=False, methods=list(scorers), **named)


def load_scorers(folder: Path) -> dict[Method, Scorer]:
    with np.load(folder / "scorers.npz") as stored:
        scorers = map(Scorer, *(stored[field] for field in Scorer._fields))
        return dict(zip(map(tuple, stored["methods"].tolist()), scorers, strict=True))


def expansions(spaces: Mapping[str, Path], scorers: Sequence[Scorer]) -> dict[str, Expansion]:
    """By feature, the parts whose scores add up to the scorers'."""
    found = {}
    for place, (name, folder) in enumerate(spaces.items()):
        part = Space.load(folder).expansion(np.stack([s.coefficients[place] for s in scorers], 1))
        shared = np.array([scorer.offset for scorer in scorers]) / len(spaces)
        found[name] = part._replace(offsets=part.offsets + shared)
    return found
