"""Say which run a name such as "latest" stands for."""

from pathlib import Path

from os2e.cli.output import tell


def named(model: str) -> str:
    """Tell the user which run `model` refers to, and resolve "latest" to that run's id."""
    if Path(model).is_dir() or not (model == "latest" or model.startswith("models:/")):
        return model

    from os2e.tracking.models import run_of
    from os2e.tracking.runs import pipeline_run
    from os2e.tracking.store import connect

    run_id = run_of(model)
    tell(f"{model} is {pipeline_run(connect(), run_id) or f'the model of run {run_id[:8]}'}.")
    return run_id if model == "latest" else model
