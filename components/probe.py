"""Fit the heads that need no fine-tuning: the frozen probes and zero-shot."""

from os2e import progress
from os2e.components import source
from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.records import Record


@component
def probe(task: str) -> None:
    """Fit frozen probes."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    text: source.Config | None
    """The source, if it has a text tower to read the events' names with."""
    descriptions: dict[str, str]
    folds: int = 1
    refit: bool
    softened: bool = False
    seed: int


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.data.pack import Pack
    from os2e.transfer.frozen import write_frozen_heads
    from os2e.transfer.prompts import zero_shot_weights

    config, pack = job.config(Config), Pack(job.input("photos"))
    names = None
    if config.text:
        with progress.watched_by(None):  # brief, beside the tuning
            names = zero_shot_weights(config.text.source, pack.events, config.descriptions)
        config.text.check_files()
    features = np.load(job.input("responses") / "features.npy")
    fitting = config.model_dump(include={"folds", "refit", "softened", "seed"})
    write_frozen_heads(features, pack, names, job.output, **fitting)
