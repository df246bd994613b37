"""Weigh the members of the ensemble on the validation photos."""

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
    from os2e.inference.fusion import equal_fusion, guarded_fusion
    from os2e.inference.members import load_scores

    config, pack = job.config(Config), Pack(job.input("train"))
    if config.fusion.method == "equal":
        fusion = equal_fusion(config.tuned)
    else:
        held_out = load_scores(job.inputs("val").values())
        fusion = guarded_fusion(held_out, pack.labels()[pack.rows("val")], config.fusion.ridge)
    fusion.save(job.output / "fusion.json")
