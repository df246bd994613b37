"""The connection to MLflow: the user's server, or SQLite and a folder in the os2e home."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from os2e.errors import UserError
from os2e.features.store import FeatureStore
from os2e.files import s3
from os2e.home import home
from os2e.keys import digest
from os2e.outages import despite_outages
from os2e.tracking.client import PatientClient, check_reachable, search_runs, without_sign_in
from os2e.tracking.experiments import open_experiments
from os2e.tracking.remotes import located
from os2e.tracking.tags import PRUNED

_MAX_PARAM_CHARS = 5000
# MLflow stores absolute paths in these.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class Store:
    """Pipeline runs live in one experiment, and their stages in a sibling."""

    def __init__(self, server: str | None, folder: Path, experiment: str) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # what it logs, it also raises
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # `PatientClient` waits
        self.folder, self.cache = folder, folder / "cache"
        self.uri = server or f"sqlite:///{quote(str(folder / 'mlflow.db'))}"
        self.is_own = server is None
        self._artifact_uris: dict[str, str] = {}
        self.is_served = self.uri.startswith(("http://", "https://"))
        if self.is_served:
            despite_outages(partial(check_reachable, self.uri))
        folder.mkdir(parents=True, exist_ok=True)
        # Processes that race to create the database leave it broken for good.
        with FileLock(folder / "mlflow.lock"):
            try:
                self.client: Any = MlflowClient(self.uri, self.uri)
                if self.is_served:
                    self.client = PatientClient(self.client, self.uri)
                location = (folder / "artifacts").as_uri() if self.is_own else None
                found = open_experiments(self.client, experiment, location)
                self.runs_experiment, self.stages_experiment = found
            except MlflowException as error:
                raise UserError(
                    f"cannot use MLflow at {without_sign_in(self.uri)} ({error.error_code}); "
                    "check MLFLOW_TRACKING_URI"
                ) from error
            if self.is_own:
                self._follow_a_move()

    def log_params(self, run_id: str, params: Mapping[str, str]) -> None:
        """Log parameters in one request, cutting long values."""
        batch = [Param(key, value[:_MAX_PARAM_CHARS]) for key, value in params.items()]
        self.client.log_batch(run_id, params=batch)

    def log_metrics(self, run_id: str, points: Iterable[tuple[str, int, float]]) -> None:
        """Log metrics in one request. `points` are (name, step, value)."""
        now = int(time.time() * 1000)
        batch = [Metric(name, value, now, step) for name, step, value in points]
        self.client.log_batch(run_id, metrics=batch)

    def set_status(self, run_id: str, status: str) -> None:
        """Set a run's status, and its end time if that status is final."""
        if status in ("SCHEDULED", "RUNNING"):
            self.client.update_run(run_id, status)
        else:
            self.client.set_terminated(run_id, status)

    @cached_property
    def features(self) -> FeatureStore:
        """The feature store, which lies beside the stages' artifacts."""
        uri = f"{self.client.get_experiment(self.stages_experiment).artifact_location}/features"
        return FeatureStore(
            *located(uri, self.cache / f"features-{digest([self.uri, uri])[:16]}", self.uri)
        )

    def check_artifact_store(self) -> None:
        """Fail now if the artifacts lie in a bucket that cannot be reached."""
        location = self.client.get_experiment(self.stages_experiment).artifact_location
        if location.startswith(s3.S3):
            s3.etag(location)

    def artifact_uri(self, run_id: str) -> str:
        """Where a run's files lie."""
        if run_id not in self._artifact_uris:
            self._artifact_uris[run_id] = self.client.get_run(run_id).info.artifact_uri
        return self._artifact_uris[run_id]

    def status(self, run_id: str) -> str:
        """A run's status, such as FINISHED."""
        return str(self.client.get_run(run_id).info.status)

    def search(self, experiment: str, query: str) -> Iterator[Any]:
        """Runs, newest first, but for those that are deleted or being pruned."""
        found = search_runs(self.client, [experiment], query)
        return (run for run in found if PRUNED not in run.data.tags)

    def _follow_a_move(self) -> None:
        marker, here = self.folder / "location.txt", self.folder.as_uri()
        before = marker.read_text() if marker.exists() else None
        if before == here:
            return
        if before:
            with closing(sqlite3.connect(self.folder / "mlflow.db", timeout=60)) as db, db:
                for table, column in _PATH_COLUMNS:
                    update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    db.execute(update, (f"{before}/artifacts", f"{here}/artifacts"))
        marker.write_text(here)


def experiment_name() -> str:
    """The name of the pipeline runs' experiment."""
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "os2e"


def served_at() -> str | None:
    """The address of the user's MLflow server, if they have named one."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    return uri if uri.startswith(("http://", "https://")) else None


def has_store() -> bool:
    """Whether there is a server, or a database in the home."""
    return bool(os.environ.get("MLFLOW_TRACKING_URI")) or (home() / "mlflow.db").exists()


def connect(*, create: bool = True) -> Store:
    """The store that `MLFLOW_TRACKING_URI`, `MLFLOW_EXPERIMENT_NAME` and `OS2E_HOME` name."""
    if not (create or has_store()):
        raise UserError(f"there are no runs in {home()}; start one with: os2e run DATA")
    server = os.environ.get("MLFLOW_TRACKING_URI") or None
    return _connect(server, home(), experiment_name())


_connect = cache(Store)
