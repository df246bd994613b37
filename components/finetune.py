"""Fine-tune one stream under one regime."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.environment import RANKS, positive_number
from os2e.inference.settings import ViewSettings
from os2e.networks.settings import Device, TrainedBlocks
from os2e.outages import patience
from os2e.records import Record
from os2e.transfer.settings import Regime, TrainingSettings


@component
def finetune(task: str) -> None:
    """Fine-tune a stream."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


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
    from os2e.networks.devices import pick_device, within_memory
    from os2e.transfer.ranks import in_ranks

    config = job.config(Config)
    device, ranks = pick_device(config.device), positive_number(RANKS, 1)
    with job.checkpoints() as checkpoints:
        train = partial(_train, config, job.inputs(), job.output, checkpoints)
        within_memory(
            partial(in_ranks, train, min(ranks, config.training.batch_size), device), device
        )


@patience()  # a rank is a new process, and may read photos from S3
def _train(config: Config, inputs: dict[str, Path], output: Path, checkpoints: Path) -> None:
    from os2e.inference.engine import open_engine
    from os2e.transfer.fits import write_fits
    from os2e.transfer.regimes import Supplies

    engine, source = open_engine(inputs["source"], config.trained_blocks, config.device)
    with TemporaryDirectory(dir=checkpoints) as scratch:
        write_fits(
            Supplies(engine, source, inputs, Path(scratch), config.training, config.seed),
            config.regime,
            config.views.all,
            output,
            weight=config.weight,
            learning_rate=config.learning_rate,
            checkpoints=checkpoints,
        )
