"""Wrap the bundle as an MLflow model."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace


@component
def publish(task: str) -> None:
    """Write the MLflow model."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


def work(job: Workspace) -> None:
    from os2e.tracking.models import MODEL, save_model

    save_model(job.input("package") / "bundle", job.output / MODEL)
