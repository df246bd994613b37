"""Fit the codebook of one bag of words on the training clips."""

from os2e.components.declaration import component
from os2e.components.detection.features import check_unchanged
from os2e.components.detection.ingest import collection_in
from os2e.components.jobs import Workspace
from os2e.records import Record
from os2e.video.settings import Bag


@component
def codebook(task: str) -> None:
    """Fit a codebook."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    content: str
    bag: Bag
    words: int
    seed: int


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.video.bags import fit_codebook

    config, items = job.config(Config), collection_in(job.artifacts).items
    locations = [str(item.location) for item in items]
    words = fit_codebook(config.bag, locations, config.words, config.seed)
    np.save(job.output / "codebook.npy", words)
    check_unchanged(items)
