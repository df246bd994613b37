"""Train the paper's baselines for one event."""

from os2e.components.declaration import component
from os2e.components.detection.learn import Task
from os2e.components.jobs import Workspace


@component
def baselines(task: str) -> None:
    """Train an event's baselines."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


def work(job: Workspace) -> None:
    from os2e.detection.lessons import save_scorers
    from os2e.relevance.baselines import fit_baselines

    save_scorers(job.output, fit_baselines(*job.config(Task).read(job)))
