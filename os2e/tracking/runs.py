"""Pipeline runs: one row of the experiment each, with settings, metrics, report and model."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from os2e.environment import user_name
from os2e.errors import DamagedError, UserError
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.heartbeats import silent_owners
from os2e.tracking.owners import dead_owners, this_owner
from os2e.tracking.store import Store
from os2e.tracking.tags import ERROR, FORMAT, OPENED_BY, OWNER, PIPELINE_RUNS, USER

PLAN, SETTINGS = "plan.json", "settings.yaml"
_FORMAT_VERSION = "1"


class RunSummary(NamedTuple):
    """A run's id, name, status, parameters and metrics, as MLflow holds them."""

    run_id: str
    name: str
    status: str
    started: datetime
    params: dict[str, str]
    metrics: dict[str, float]

    def __str__(self) -> str:
        """A short description, by which a person can recognise the run."""
        kind = "detector" if "pipeline" in self.params else "recogniser"
        return f'the {kind} of run {self.run_id[:8]}, "{self.name}" ({self.started:%Y-%m-%d %H:%M})'


def open_run(store: Store, name: str, params: Mapping[str, str], tags: Mapping[str, str]) -> str:
    """Create a pipeline run that this process owns, log its parameters, and return its id."""
    stop_orphans(store)
    tags = {**tags, FORMAT: _FORMAT_VERSION, OWNER: this_owner(store), USER: user_name()}
    run = store.client.create_run(store.runs_experiment, tags=tags, run_name=name)
    store.log_params(run.info.run_id, params)
    return str(run.info.run_id)


def link_stages(store: Store, run_id: str, stage_runs: Mapping[str, str]) -> None:
    """Put links to the stage runs, given by their captions, into the run's description."""
    page = f"#/experiments/{store.stages_experiment}/runs"
    links = (f"[{caption}]({page}/{stage_run})" for caption, stage_run in stage_runs.items())
    store.client.set_tag(run_id, "mlflow.note.content", f"Stages: {' · '.join(links)}"[:7900])


def stop_run(store: Store, run_id: str, status: str) -> None:
    """Close a run that failed or was interrupted, leaving nothing of it RUNNING."""
    stages.abandon(store, run_id)
    store.set_status(run_id, status)


def fail_run(store: Store, run_id: str, error: str) -> None:
    """Close a run for good, with the cause."""
    store.client.set_tag(run_id, ERROR, error[:1000])
    stop_run(store, run_id, "FAILED")


def failure(store: Store, run_id: str) -> str | None:
    """The cause that `fail_run` was given, if it closed this run."""
    cause: str | None = store.client.get_run(run_id).data.tags.get(ERROR)
    return cause


def stop_orphans(store: Store) -> None:
    """Close the runs that killed processes and pods left open."""
    for owner in dead_owners(store):
        stop_owned(store, owner)
    for owner in silent_owners(store):
        with suppress(UserError):  # MLflow may let this user only read them
            stop_owned(store, owner)


def stop_owned(store: Store, owner: str) -> list[str]:
    """Close what an owner that has ended left open. Returns its finished runs, oldest first."""
    owned = [run.info for run in store.search(store.runs_experiment, f"tags.`{OWNER}` = '{owner}'")]
    for run in owned:
        if run.status != "FINISHED":
            stop_run(store, run.run_id, "KILLED" if run.status == "RUNNING" else run.status)
    return [run.run_id for run in reversed(owned) if run.status == "FINISHED"]


def all_runs(store: Store) -> Iterator[RunSummary]:
    """Every pipeline run, newest first. Runs of killed processes are closed first."""
    stop_orphans(store)
    return map(_summary, store.search(store.runs_experiment, PIPELINE_RUNS))


def find_run(store: Store, run: str, *, finished: bool = True) -> RunSummary:
    """A run, given its id, a unique prefix of that, or "latest" for the newest that finished."""
    if run == "latest":
        for summary in all_runs(store):
            if summary.status == "FINISHED":
                return summary
        raise UserError("no run has finished yet; start one with: os2e run DATA")
    matches = [summary for summary in all_runs(store) if run and summary.run_id.startswith(run)]
    if not matches:
        raise UserError(f'no run\'s id starts with "{run}"; see: os2e runs')
    if len(matches) > 1:
        raise UserError(f'{len(matches)} runs start with "{run}"; give more of the id')
    if finished and matches[0].status != "FINISHED":
        raise UserError(f"the run {matches[0].run_id} is {matches[0].status}, not finished")
    return matches[0]


def read_run(store: Store, run_id: str) -> RunSummary:
    """The pipeline run or stage run with this id."""
    return _summary(store.client.get_run(run_id))


def pipeline_run(store: Store, run_id: str) -> RunSummary | None:
    """The pipeline run with this id, or a stage run's parent. None if deleted or pruned."""
    run_id = store.client.get_run(run_id).data.tags.get(OPENED_BY, run_id)
    found = store.search(store.runs_experiment, f"attributes.run_id = '{run_id}'")
    return next(map(_summary, found), None)


def run_artifact(store: Store, run_id: str, name: str) -> Path:
    """The local path of a finished run's file or folder, after verifying its integrity."""
    try:
        return Artifacts(store, run_id).verified(name)
    except DamagedError as error:
        raise UserError(
            f"{error.path} is damaged or gone; {_recovery_advice(store, run_id)}"
        ) from error


def _recovery_advice(store: Store, run_id: str) -> str:
    """Advice on how to get a run's files again, for an error message."""
    run = pipeline_run(store, run_id)
    files = Artifacts(store, run.run_id if run else run_id)
    if run and all(files.fetch(name).exists() for name in (PLAN, SETTINGS)):
        return f"make a new run that has it with: os2e rerun {run.run_id[:8]} --stage publish"
    return "its run cannot be redone, so train again with os2e run or os2e detect"


def _summary(run: Any) -> RunSummary:
    info = run.info
    started = datetime.fromtimestamp(info.start_time / 1000, UTC).astimezone()
    return RunSummary(
        info.run_id, info.run_name, info.status, started, run.data.params, run.data.metrics
    )
