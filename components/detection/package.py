"""Set each event's threshold, and write the bundle."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.records import Record
from os2e.video.settings import ClipSettings


@component
def package(task: str) -> None:
    """Write the bundle."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    events: list[str]
    features: list[str]
    clips: ClipSettings | None


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.data.collection import POSITIVE, UNSURE
    from os2e.detection.bundle import write_bundle
    from os2e.detection.features import Featured
    from os2e.detection.lessons import FUSED, OURS, expansions, load_scorers
    from os2e.evaluation.detection.metrics import cheapest_threshold

    config = job.config(Config)
    train = Featured(job.input("labels"), job.input("features"), config.features)
    roles = train.collection.roles(config.events)
    shares = (roles == POSITIVE).sum(axis=0) / (roles != UNSURE).sum(axis=0)
    scorers = [load_scorers(folder)[OURS, FUSED] for folder in job.inputs("learn").values()]
    spaces = dict(zip(config.features, job.inputs("kernels").values(), strict=True))
    write_bundle(
        job.output / "bundle",
        dict(zip(config.events, map(cheapest_threshold, shares), strict=True)),
        expansions(spaces, scorers),
        config.clips,
        job.inputs("source"),
        {bag: np.load(folder / "codebook.npy") for bag, folder in job.inputs("codebook").items()},
    )
