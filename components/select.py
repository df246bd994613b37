"""Relate concepts to events on the training photos, and select the telling ones."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.records import Record


@component
def select(task: str) -> None:
    """Select concepts."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    concepts: int
    diversity: float
    random_seed: int | None = None
    """Given if the concepts are to be drawn at random."""


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.concepts.study import Study
    from os2e.data.pack import Pack

    config, pack = job.config(Config), Pack(job.input("photos"))
    rows = pack.rows("train")
    responses = np.load(job.input("responses") / "responses.npy")[rows]
    study = Study.of(responses, pack.labels()[rows], config.concepts, config.diversity)
    (study if config.random_seed is None else study.at_random(config.random_seed)).save(job.output)
