"""Choose the views and members of the ensemble, and weigh them, on the held-out photos."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.inference.settings import FusionSettings
from os2e.records import Record


@component
def fuse(task: str) -> None:
    """Fit the fusion."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    fusion: FusionSettings
    tuned: list[str]
    """The fine-tuned members."""


def work(job: Workspace) -> None:
    from os2e.data.pack import Pack
    from os2e.inference.fusion import equal_fusion
    from os2e.inference.readings import load_reading
    from os2e.inference.weighing import guarded_fusion

    config, pack = job.config(Config), Pack(job.input("train"))
    if config.fusion.method == "equal":
        fusion = equal_fusion(config.tuned)
    else:
        held_out, rows = load_reading(job.inputs("val").values(), pack.rows("val"))
        fusion = guarded_fusion(held_out.scores, pack.labels()[rows], config.fusion.ridge)
    fusion.save(job.output / "fusion.json")
