"""Stage runs: each holds one job's outputs, and is found again by its key."""

from pathlib import Path

from os2e.errors import UserError
from os2e.tracking.artifacts import Artifacts, DamagedArtifactError
from os2e.tracking.store import Store

_KEY = "os2e.key"
_OPENED_BY = "os2e.opened_by"


def find_reusable(store: Store, key: str) -> str | None:
    """The newest finished run with this key whose outputs are intact."""
    query = f"tags.`{_KEY}` = '{key}' and attributes.status = 'FINISHED'"
    found = (run.info.run_id for run in store.client.search_runs([store.stages_experiment], query))
    return next((run_id for run_id in found if Artifacts(store, run_id).is_intact()), None)


def schedule(store: Store, name: str, key: str, pipeline_run_id: str) -> str:
    """Open a run for work to come, so that later jobs' keys can name it."""
    tags = {_KEY: key, _OPENED_BY: pipeline_run_id, "os2e.stage": name.partition("/")[0]}
    run = store.client.create_run(store.stages_experiment, tags=tags, run_name=name)
    store.set_status(run.info.run_id, "SCHEDULED")
    return str(run.info.run_id)


def outputs(store: Store, run_id: str) -> Path:
    try:
        return Artifacts(store, run_id).verified()
    except DamagedArtifactError as error:
        store.set_status(run_id, "FAILED")
        raise UserError(f"{error}; start the run again to compute it anew") from error


def abandon(store: Store, pipeline_run_id: str) -> None:
    """End the stage runs that a stopped pipeline run opened and did not finish."""
    query = f"tags.`{_OPENED_BY}` = '{pipeline_run_id}'"
    for run in store.client.search_runs([store.stages_experiment], query):
        if run.info.status in ("SCHEDULED", "RUNNING"):
            store.set_status(run.info.run_id, "KILLED")
