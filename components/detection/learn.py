"""The stage `learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, NewType

from os2e.components.detection.kernels import SpaceFolder
from os2e.data.dataset import Dataset
from os2e.errors import UserError
from os2e.planning.stage import Input, Stage, Workspace
from os2e.relevance.settings import LearnerSettings

if TYPE_CHECKING:
    from os2e.relevance.exemplars import Exemplars
    from os2e.relevance.grams import Gram

Scorers = NewType("Scorers", Path)
"""What `load_scorers` reads."""


class EventStage(Stage[Scorers]):
    """A stage that learns one event from the training items' kernels."""

    component, fans_out = "learn", True

    dataset: Input[Dataset]
    spaces: dict[str, Input[SpaceFolder]]
    """By the file names of the `features`."""
    features: list[str]
    event: str
    folds: int
    seed: int

    def problem(self) -> tuple[dict[str, "Gram"], "Exemplars"]:
        """Each feature's kernel, and the items' roles and folds."""
        from os2e.relevance.exemplars import Exemplars, with_siblings
        from os2e.relevance.spaces import Space

        dataset, spaces = self.dataset.read(), zip(self.features, self.spaces.values(), strict=True)
        grams = {name: Space.load(folder.read()).gram for name, folder in spaces}
        roles = dataset.roles([self.event])[:, 0]
        groups = with_siblings(dataset.groups(), roles, grams.values())
        return grams, Exemplars.dealt(roles, groups, self.folds, self.seed)


class Learn(EventStage):
    """Learn one event's detector, and the levels of its related exemplars."""

    name = "learn"

    learner: LearnerSettings

    def run(self, job: Workspace) -> Scorers:
        """The fused detector, and each feature's by itself."""
        from os2e.relevance import learning
        from os2e.relevance.fits import FIT_RESULT, FUSED, OURS, FitResult, save_scorers

        grams, exemplars = self.problem()
        try:
            learnt = learning.learn(grams, exemplars, self.learner)
        except UserError as error:
            raise UserError(f'the event "{self.event}": {error}') from error
        alone = {(OURS, name): scorer for name, scorer in zip(grams, learnt.features, strict=True)}
        save_scorers(job.output, {(OURS, FUSED): learnt.fusion} | alone)
        told = {field: getattr(learnt, field).tolist() for field in FitResult.model_fields}
        FitResult(**told).save(job.output / FIT_RESULT)
        return Scorers(job.output)
