"""Start MLflow's web interface on the store."""

import os
import sys
from typing import NoReturn
from urllib.parse import quote, urlencode

from os2e.tracking.client import without_sign_in
from os2e.tracking.experiments import VIEW
from os2e.tracking.store import Store
from os2e.tracking.tags import OWNER


def runs_page(store: Store, server: str, *, owner: str | None = None) -> str:
    """The URL of the runs' table in MLflow. With `owner`, it lists only that KFP run's."""
    shown = (
        {"searchFilter": f"tags.`{OWNER}` = '{owner}'"} if owner else {"viewStateShareKey": VIEW}
    )
    query = urlencode({"workflowType": "machine_learning", **shown}, quote_via=quote)
    return (
        f"{without_sign_in(server).rstrip('/')}/#/experiments/{store.runs_experiment}/runs?{query}"
    )


def run_page(store: Store, server: str, run_id: str, *, stage: bool) -> str:
    """The URL of a pipeline run or a stage run in MLflow."""
    experiment = store.stages_experiment if stage else store.runs_experiment
    return f"{without_sign_in(server).rstrip('/')}/#/experiments/{experiment}/runs/{run_id}"


def become_server(store: Store, port: int) -> NoReturn:
    """Replace this process with MLflow's server, on loopback."""
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    environment = {
        **os.environ,
        # In the environment, a database's password stays out of the list of processes.
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": (store.folder / "artifacts").as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # 2 GB of workers that nothing here uses
    }
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)
