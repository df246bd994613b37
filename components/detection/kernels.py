"""Compute one feature's kernel among the training items, for every event to share."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.errors import UserError
from os2e.records import Record
from os2e.relevance.settings import KernelSettings


@component
def kernels(task: str) -> None:
    """Compute a kernel."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    feature: str
    features: list[str]
    events: list[str]
    kernel: KernelSettings
    max_unreadable: float


def work(job: Workspace) -> None:
    from os2e.data.collection import NEGATIVE
    from os2e.detection.features import Featured
    from os2e.relevance.spaces import Space

    config = job.config(Config)
    train = Featured(job.input("labels"), job.input("features"), config.features)
    train.collection.check_losses(config.max_unreadable)
    train.collection.check_trainable(config.events)
    rare = train.collection.roles(config.events).max(axis=1) > NEGATIVE
    values = train.values(config.feature)
    try:
        Space.fitted(values, config.kernel, rare).save(job.output)
    except UserError as error:
        raise UserError(f'the feature "{config.feature}": {error}') from error
