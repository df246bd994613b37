"""Learn one event's detector, and the levels of its related exemplars."""

from typing import TYPE_CHECKING

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.errors import UserError
from os2e.records import Record
from os2e.relevance.settings import LearnerSettings

if TYPE_CHECKING:
    from os2e.relevance.exemplars import Exemplars
    from os2e.relevance.grams import Gram


@component
def learn(task: str) -> None:
    """Learn an event."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Task(Record):
    event: str
    features: list[str]
    folds: int
    seed: int

    def read(self, job: Workspace) -> tuple[dict[str, "Gram"], "Exemplars"]:
        from os2e.detection.features import Featured
        from os2e.relevance.exemplars import Exemplars, with_siblings
        from os2e.relevance.spaces import Space

        train = Featured(job.input("labels"), job.input("features"), self.features).collection
        spaces = zip(self.features, job.inputs("kernels").values(), strict=True)
        grams = {name: Space.load(folder).gram for name, folder in spaces}
        roles = train.roles([self.event])[:, 0]
        groups = with_siblings(train.groups(), roles, grams.values())
        return grams, Exemplars.dealt(roles, groups, self.folds, self.seed)


class Config(Record):
    task: Task
    learner: LearnerSettings


def work(job: Workspace) -> None:
    from os2e.detection.lessons import FUSED, LESSON, OURS, Lesson, save_scorers
    from os2e.relevance import learning

    config = job.config(Config)
    grams, exemplars = config.task.read(job)
    try:
        learnt = learning.learn(grams, exemplars, config.learner)
    except UserError as error:
        raise UserError(f'the event "{config.task.event}": {error}') from error
    alone = {(OURS, name): scorer for name, scorer in zip(grams, learnt.features, strict=True)}
    save_scorers(job.output, {(OURS, FUSED): learnt.fusion} | alone)
    told = {field: getattr(learnt, field).tolist() for field in Lesson.model_fields}
    Lesson(**told).save(job.output / LESSON)
