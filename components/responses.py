"""Run a source network over a pack of photos."""

from functools import partial

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.data.settings import SPLITS
from os2e.inference.settings import ViewSettings
from os2e.networks.settings import Device, TrainedBlocks
from os2e.records import Record


@component
def responses(task: str) -> None:
    """Compute concept responses."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    views: ViewSettings
    trained_blocks: TrainedBlocks
    cache: bool
    exact: bool
    int8: bool = False
    device: Device


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.concepts.responses import TRIAL_PHOTOS, in_int8_if_faithful, write_responses
    from os2e.data.pack import Pack
    from os2e.inference.engine import open_engine
    from os2e.networks.devices import within_memory

    config, pack = job.config(Config), Pack(job.input("photos"))
    if not len(rows := job.shard.of(pack.rows(*SPLITS))):
        return
    engine, source = open_engine(
        job.input("source"), config.trained_blocks, config.device, exact=config.exact
    )
    if config.int8 and not config.exact:  # the same training photos judge in every pack and shard
        train = Pack(job.inputs().get("train", pack.folder))
        sample = np.random.default_rng(0).permutation(train.rows("train"))[:TRIAL_PHOTOS]
        photos = [train.pixels[row] for row in sample]
        engine = in_int8_if_faithful(engine, source.head, photos, config.views.all)
    write = partial(write_responses, engine, source.head, pack, rows, config.views.all, job.output)
    within_memory(partial(write, cache=config.cache), engine.device)
