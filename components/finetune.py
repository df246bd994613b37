"""Fine-tune one stream under one regime."""

from pathlib import Path
from tempfile import TemporaryDirectory

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.inference.settings import ViewSettings
from os2e.networks.settings import Device, TrainedBlocks
from os2e.records import Record
from os2e.transfer.settings import Regime, TrainingSettings


@component
def finetune(task: str) -> None:
    """Fine-tune a stream."""
    from os2e.components.tasks import run_task

    run_task("jobs.run_jobs", task)


class Config(Record):
    regime: Regime
    weight: float
    """Of the regime's auxiliary loss."""
    training: TrainingSettings
    learning_rate: float
    trained_blocks: TrainedBlocks
    views: ViewSettings
    seed: int
    device: Device


def work(job: Workspace) -> None:
    from os2e.inference.engine import open_engine
    from os2e.transfer.fits import write_fits
    from os2e.transfer.regimes import Supplies

    config = job.config(Config)
    engine, source = open_engine(job.input("source"), config.trained_blocks, config.device)
    with TemporaryDirectory(dir=job.output) as scratch:
        supplies = Supplies(engine, source, job.input, Path(scratch), config.training, config.seed)
        write_fits(
            supplies,
            config.regime,
            config.views.all,
            job.output,
            weight=config.weight,
            learning_rate=config.learning_rate,
        )
