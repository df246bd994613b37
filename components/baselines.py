"""Train and test linear SVMs on the concept responses (the paper's table 1 and figure 6)."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.records import Record


@component
def baselines(task: str) -> None:
    """Measure the response SVMs."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    seed: int
    background: str | None


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.concepts.study import Study
    from os2e.data.pack import Pack
    from os2e.evaluation.metrics import Truth
    from os2e.evaluation.response_svm import response_baselines

    config, train, test = job.config(Config), Pack(job.input("train")), Pack(job.input("test"))
    seen, unseen = train.rows("train", "val"), test.rows("test")
    response_baselines(
        {s: np.load(at / "responses.npy")[seen] for s, at in job.inputs("responses").items()},
        train.labels()[seen],
        {
            s: np.load(at / "responses.npy")[unseen]
            for s, at in job.inputs("test-responses").items()
        },
        Truth.of(test.labels(train.events)[unseen], train.events, config.background),
        {stream: Study.load(at).selected for stream, at in job.inputs("select").items()},
        seed=config.seed,
    ).save(job.output / "baselines.json")
