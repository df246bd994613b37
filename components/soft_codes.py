"""Cache the soft codes that the knowledge regime imitates."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace


@component
def soft_codes(task: str) -> None:
    """Cache soft codes."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.concepts.soft_codes import soft_codes
    from os2e.concepts.study import Study

    responses = np.load(job.input("responses") / "responses.npy")
    np.save(
        job.output / "codes.npy", soft_codes(responses, Study.load(job.input("select")).selected)
    )
