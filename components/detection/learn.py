"""The stage `learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, NewType

from os2e.components.detection.kernels import SpaceFolder
from os2e.components.detection.name_scores import NameScores
from os2e.data.dataset import Dataset
from os2e.errors import UserError
from os2e.features.filling import References
from os2e.features.stretches import Tiling
from os2e.planning.stage import Input, Stage, Workspace
from os2e.relevance.settings import LearnerSettings

if TYPE_CHECKING:
    from os2e.relevance.task import EventTask

Scorers = NewType("Scorers", Path)
"""What `load_scorers` reads."""


class EventStage(Stage[Scorers]):
    """A stage that learns one event from the training items' kernels."""

    component, fans_out = "learn", True

    dataset: Input[Dataset]
    stored: Input[References]
    spaces: dict[str, Input[SpaceFolder]]
    """By the file names of the `features`."""
    features: list[str]
    event: str
    folds: int
    seed: int

    def task(self, job: Workspace, names: dict[str, Input[NameScores]]) -> "EventTask":
        """The event's kernels, name scores, and its stretches' roles and folds."""
        from os2e.relevance.spaces import Space
        from os2e.relevance.task import EventTask

        dataset, folders = (
            self.dataset.read(),
            zip(self.features, self.spaces.values(), strict=True),
        )
        return EventTask(
            {name: Space.load(folder.read()) for name, folder in folders},
            {stream: scores.read().of(self.event) for stream, scores in names.items()},
            dataset.roles([self.event])[:, 0],
            dataset.groups(),
            Tiling.of(job.features(self.stored), dataset.digests()).owners,
            folds=self.folds,
            seed=self.seed,
        )


class Learn(EventStage):
    """Learn one event's detector, and the levels of its related exemplars."""

    name = "learn"

    names: dict[str, Input[NameScores]]
    """By stream, for those with a text tower."""
    learner: LearnerSettings

    def run(self, job: Workspace) -> Scorers:
        """The detector, its familiarity, and the paper's learner, fused and on each feature."""
        from os2e.relevance.fits import FIT_RESULT, save_scorers

        try:
            scorers, result = self.task(job, self.names).learnt(self.learner)
        except UserError as error:
            raise UserError(f'the event "{self.event}": {error}') from error
        save_scorers(job.output, scorers)
        result.save(job.output / FIT_RESULT)
        return Scorers(job.output)
