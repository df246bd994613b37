"""The stage `name-scores`."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from os2e.arrays import FloatArray
from os2e.backbones.card import stored_words
from os2e.components.source import SourceFolder
from os2e.data.dataset import Dataset
from os2e.features.filling import References
from os2e.features.stretches import Tiling
from os2e.planning.stage import Input, Stage, Workspace
from os2e.transfer.prompts import EventNames

_FILE = "scores.npz"


class NameScores(NamedTuple):
    """One text tower's scores of the events' names: (training stretches, events)."""

    events: list[str]
    scores: FloatArray

    def of(self, event: str) -> FloatArray:
        """One event's: (training stretches,)."""
        return self.scores[:, self.events.index(event)]

    def save(self, folder: Path) -> None:
        """Write it into a folder."""
        np.savez(folder / _FILE, events=self.events, scores=self.scores)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote."""
        with np.load(folder / _FILE) as stored:
            return cls(stored["events"].tolist(), stored["scores"])


class ScoreNames(Stage[NameScores]):
    """Score the training stretches by the events' names, in one stream."""

    name, component = "name-scores", "kernels"

    dataset: Input[Dataset]
    features: Input[References]
    source: Input[SourceFolder]
    names: Input[EventNames]
    stream: str

    def run(self, job: Workspace) -> NameScores:
        """No label bears on them, so they need no holding out."""
        from os2e.relevance.names import NameHead

        tiling = Tiling.of(job.features(self.features), self.dataset.read().digests())
        events, names = self.names.read()
        head = NameHead(names, np.asarray(stored_words(self.source.read(), needed=True)))
        return NameScores(events, head.scores(tiling.matrix(self.stream)))
