"""Pipeline runs: one row of the experiment each, with settings, metrics, report and model."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from os2e.errors import UserError
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import Store

_FORMAT = "os2e.format_version"
_FORMAT_VERSION = "1"


class RunSummary(NamedTuple):
    run_id: str
    name: str
    status: str
    started: datetime
    params: dict[str, str]
    metrics: dict[str, float]


def open_run(store: Store, name: str, params: Mapping[str, str]) -> str:
    tags = {_FORMAT: _FORMAT_VERSION}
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


def all_runs(store: Store) -> Iterator[RunSummary]:
    """Newest first."""
    token = None
    while True:
        query = f"tags.`{_FORMAT}` != ''"
        page = store.client.search_runs(
            [store.runs_experiment], query, max_results=100, page_token=token
        )
        yield from map(_summary, page)
        if not (token := page.token):
            return


def find_finished(store: Store, run: str) -> str:
    """The id of a finished run, given that id, a unique prefix of it, or "latest"."""
    if run == "latest":
        for summary in all_runs(store):
            if summary.status == "FINISHED":
                return summary.run_id
        raise UserError("no run has finished yet; start one with: os2e run DATA")
    matches = [summary for summary in all_runs(store) if run and summary.run_id.startswith(run)]
    if not matches:
        raise UserError(f'"{run}" is neither a folder nor the start of a run\'s id; see: os2e runs')
    if len(matches) > 1:
        raise UserError(f'{len(matches)} runs start with "{run}"; give more of the id')
    if matches[0].status != "FINISHED":
        raise UserError(f"the run {matches[0].run_id} is {matches[0].status}, not finished")
    return matches[0].run_id


def run_artifact(store: Store, run: str, name: str) -> Path:
    return Artifacts(store, find_finished(store, run)).fetch(name)


def _summary(run: Any) -> RunSummary:
    info = run.info
    started = datetime.fromtimestamp(info.start_time / 1000, UTC).astimezone()
    return RunSummary(
        info.run_id, info.run_name, info.status, started, run.data.params, run.data.metrics
    )
