"""Score held-out or test photos with one branch's networks, view by view."""

from functools import partial

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.data.settings import Split
from os2e.inference.settings import InferenceSettings
from os2e.networks.settings import Device, TrainedBlocks
from os2e.records import Record


@component
def infer(task: str) -> None:
    """Score held-out photos."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    stream: str
    split: Split
    """Here "val" stands for every held-out fold."""
    inference: InferenceSettings
    trained_blocks: TrainedBlocks
    device: Device
    unpooled: bool = False
    """Set where format 1 would have pooled the crops, so that a rerun scores them anew."""


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.data.pack import Pack
    from os2e.inference import members
    from os2e.inference.activations import cached_views
    from os2e.inference.engine import open_engine
    from os2e.inference.readings import Reading, save_reading
    from os2e.inference.scoring import Sitting, score
    from os2e.networks.devices import within_memory

    config, pack, folder = job.config(Config), Pack(job.input("photos")), job.input("networks")
    testing = config.split == "test"
    folds = {0: pack.rows("test")} if testing else members.held_out_rows(pack, folder)
    sittings = []
    for fold, rows in folds.items():
        fit = members.FINAL if testing else members.fit_without(fold)
        if len(mine := job.shard.of(rows)):
            sittings.append(Sitting(fold, mine, members.networks_of({config.stream: folder}, fit)))
    if not sittings:
        none = np.empty(0, dtype=np.int64)
        save_reading(job.output, Reading({}, {}, none), none)
        return

    engine, _ = open_engine(
        job.input("source"), config.trained_blocks, config.device, exact=config.inference.exact
    )
    views = config.inference.views.all
    cached = cached_views(job.input("responses"), views)
    # The probe runs the source's own top, so there the features come free.
    frozen = f"{config.stream}/{members.PROBE}" in sittings[0].networks
    scoring = partial(score, engine, pack, sittings, views, features=frozen, cached=cached)
    save_reading(job.output, *within_memory(scoring, engine.device))
