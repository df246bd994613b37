"""Join the outputs of a job's shards."""

from os2e.components.declaration import component


@component
def join(task: str) -> None:
    """Join shards."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)
