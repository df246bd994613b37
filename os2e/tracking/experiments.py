"""Find os2e's two experiments, though users rename and delete them in MLflow's UI."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from os2e.errors import UserError
from os2e.tracking.client import paged, search_runs
from os2e.tracking.tags import OPENED_BY, PIPELINE_RUNS, PRUNED, STAGE_RUNS

_log = logging.getLogger(__name__)
VIEW = "os2e"
"""A saved view of the runs' table. MLflow's own shows no metric."""
_COLUMNS = ["metrics.`mean_accuracy`", "metrics.`map`", "metrics.`val_mean_accuracy`"]
_VIEW_TAG = {f"mlflow.sharedViewState.{VIEW}": json.dumps({"selectedColumns": _COLUMNS})}
_FIRST_NAME = "os2e.first_name"
"""The tag that holds an experiment's original name, and so survives a renaming."""


def open_experiments(client: Any, name: str, location: str | None) -> tuple[str, str]:
    """The ids of the pipeline runs' experiment and of its stages', made or restored if need be.

    `location` is where a new experiment keeps its artifacts, or None for the server's choice.
    """
    runs = _find(client, name) or _runs_experiment_of(client, f"{name} stages")
    name = runs.tags.get(_FIRST_NAME, name) if runs else name
    stages = _find(client, f"{name} stages") or (runs and _stages_experiment_of(client, runs))
    runs = runs or _create(client, name, location, _VIEW_TAG)
    stages = stages or _create(client, f"{name} stages", location, {})
    for experiment, first in ((runs, name), (stages, f"{name} stages")):
        with suppress(UserError):  # the server lets this user only read
            if experiment.lifecycle_stage == "deleted":
                _restore(client, experiment.experiment_id)
                _log.warning('Restored the deleted MLflow experiment "%s".', experiment.name)
            if _FIRST_NAME not in experiment.tags:
                client.set_experiment_tag(experiment.experiment_id, _FIRST_NAME, first)
    return str(runs.experiment_id), str(stages.experiment_id)


def all_experiments(client: Any) -> Iterator[Any]:
    """Every experiment on the server, newest first, including deleted ones."""
    return paged(partial(client.search_experiments, ViewType.ALL))


def first_name(experiment: Any) -> str:
    """The name that an experiment was created with, even if it has been renamed since."""
    return str(experiment.tags.get(_FIRST_NAME, experiment.name))


def _find(client: Any, name: str) -> Any:
    if found := client.get_experiment_by_name(name):
        return found
    return next((each for each in all_experiments(client) if first_name(each) == name), None)


def _runs_experiment_of(client: Any, stages_name: str) -> Any:
    """Find the pipeline runs' experiment through its stages, if it was renamed while untagged."""
    stages = _find(client, stages_name)
    for run in _newest(client, [stages], STAGE_RUNS) if stages else ():
        query = f"attributes.run_id = '{run.data.tags[OPENED_BY]}'"
        for opener in _newest(client, list(all_experiments(client)), query):
            return client.get_experiment(opener.info.experiment_id)
    return None


def _stages_experiment_of(client: Any, runs: Any) -> Any:
    """Find the stages' experiment through the oldest pipeline run; later ones may reuse all."""
    found = client.search_runs(
        [runs.experiment_id], PIPELINE_RUNS, ViewType.ALL, 1, ["attributes.start_time ASC"]
    )
    for run in found:
        query = f"tags.`{OPENED_BY}` = '{run.info.run_id}'"
        for stage in _newest(client, list(all_experiments(client)), query):
            return client.get_experiment(stage.info.experiment_id)
    return None


def _newest(client: Any, experiments: list[Any], query: str) -> Any:
    return client.search_runs([each.experiment_id for each in experiments], query, ViewType.ALL, 1)


def _create(client: Any, name: str, location: str | None, tags: dict[str, str]) -> Any:
    tags = {"mlflow.experimentKind": "custom_model_development", _FIRST_NAME: name, **tags}
    try:
        client.create_experiment(name, location, tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # or another machine was first
            raise
    return client.get_experiment_by_name(name)


def _restore(client: Any, experiment_id: str) -> None:
    """Restore a deleted experiment, which MLflow's UI cannot do. Pruned runs stay deleted."""
    with suppress(MlflowException):  # another machine was first
        client.restore_experiment(experiment_id)
    for run in list(search_runs(client, [experiment_id], f"tags.`{PRUNED}` != ''")):
        client.delete_run(run.info.run_id)
