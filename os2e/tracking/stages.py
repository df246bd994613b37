"""Stage runs: each holds one job's outputs, and is found again by its key."""

from pathlib import Path

from os2e.environment import user_name
from os2e.errors import DamagedError
from os2e.features.filling import References
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import Store
from os2e.tracking.tags import KEY, OPENED_BY, STAGE, USER

_REFERENCES = "references.json"


def find_reusable(store: Store, key: str) -> str | None:
    """The newest finished run with this key whose outputs are intact."""
    query = f"tags.`{KEY}` = '{key}' and attributes.status = 'FINISHED'"
    found = (run.info.run_id for run in store.search(store.stages_experiment, query))
    return next((run_id for run_id in found if _is_intact(store, run_id)), None)


def is_reusable(store: Store, run_id: str) -> bool:
    """Whether this run has finished, and its outputs are intact."""
    query = f"attributes.run_id = '{run_id}' and attributes.status = 'FINISHED'"
    return any(store.search(store.stages_experiment, query)) and _is_intact(store, run_id)


def unfinished_alike(store: Store, run_id: str) -> list[str]:
    """The unfinished runs that have this one's key, itself among them, newest first."""
    key = store.client.get_run(run_id).data.tags[KEY]
    query = f"tags.`{KEY}` = '{key}' and attributes.status != 'FINISHED'"
    return [run.info.run_id for run in store.search(store.stages_experiment, query)]


def schedule(store: Store, name: str, key: str, pipeline_run_id: str) -> str:
    """Open a run for work to come, so that later jobs' keys can name it."""
    tags = {KEY: key, OPENED_BY: pipeline_run_id, STAGE: name.partition("/")[0]}
    tags[USER] = user_name()
    run = store.client.create_run(store.stages_experiment, tags=tags, run_name=name)
    store.set_status(run.info.run_id, "SCHEDULED")
    return str(run.info.run_id)


def outputs(store: Store, run_id: str) -> Path:
    """A finished run's files, checked against their seal."""
    try:
        return Artifacts(store, run_id).verified()
    except DamagedError:
        store.set_status(run_id, "FAILED")  # its stamps may still look right
        raise


def abandon(store: Store, pipeline_run_id: str) -> None:
    """End the stage runs that a stopped pipeline run opened and did not finish."""
    for run in store.search(store.stages_experiment, f"tags.`{OPENED_BY}` = '{pipeline_run_id}'"):
        if run.info.status in ("SCHEDULED", "RUNNING"):
            store.set_status(run.info.run_id, "KILLED")


def shards_used(store: Store, run_id: str) -> set[str]:
    """The shards of the feature store that a stage run refers to."""
    artifacts = Artifacts(store, run_id)
    if not artifacts.fetch(_REFERENCES).exists():
        return set()
    references = References.load(artifacts.verified(_REFERENCES))
    return {shard for shards in references.shards.values() for shard in shards}


def _is_intact(store: Store, run_id: str) -> bool:
    if not Artifacts(store, run_id).is_intact():
        return False
    shards = shards_used(store, run_id)
    return not shards or store.features.holds(shards)
