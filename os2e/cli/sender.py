"""Submit one pipeline to a cluster, and report its outcome."""

import sys
from collections.abc import Mapping
from typing import Any

from os2e.cli.cluster_options import Destination, Pods
from os2e.cli.outcome import outcome_as_json, print_outcome
from os2e.cli.output import print_json, say, tell
from os2e.environment import user_name
from os2e.errors import UserError
from os2e.pipeline.budget import estimate
from os2e.pipeline.submission import Backend, kfp_cron
from os2e.tracking.runs import stop_owned
from os2e.tracking.store import Store, connect, served_at
from os2e.tracking.ui import runs_page


class Sender:
    """Submits a pipeline to KFP. The constructor checks the options, MLflow and KFP."""

    def __init__(self, destination: Destination, pods: Pods, as_json: bool) -> None:
        if destination.schedule and destination.wait:
            raise UserError("a recurring run has no end to --wait for")
        self._destination, self._as_json = destination, as_json
        self._shown: dict[str, Any] = {}
        self._cron = kfp_cron(destination.schedule) if destination.schedule else None
        cluster = pods.cluster()
        self.store: Store | None = connect() if served_at() else None
        self._backend = Backend(
            str(destination.host),
            namespace=destination.namespace,
            experiment=destination.experiment,
            token=destination.token,
            cookies=destination.cookies,
        )
        policy = "Always" if self._backend.takes_retry_policy else None
        self.cluster = cluster.model_copy(update={"user": user_name(), "retry_policy": policy})
        if not pods.image:
            tell(f"No --image was given, so the nodes must already hold {self.cluster.image}.")
        if not pods.gpus:
            tell("Pods that run a network will wait for a GPU. On a cluster with none: --gpus 0")

    def check_size(
        self, pipeline: Any, arguments: dict[str, str], loops: Mapping[str, int]
    ) -> None:
        """Say what the pipeline will ask of the cluster, or refuse it. See `estimate`."""
        (found := estimate(pipeline, arguments, loops)).check()
        self._shown["estimate"] = {"pods": found.pods, "workflow_kib": found.workflow_kib}
        tell(f"This run takes {found}.")

    def send(self, pipeline: Any, arguments: dict[str, str], name: str) -> None:
        """Start the pipeline, or schedule it, and print the link to its page in KFP."""
        account = self._destination.service_account
        sent = self._backend.start(
            pipeline, name, arguments, service_account=account, cron=self._cron
        )
        self._id = self._shown["kfp_run_id"] = sent.id
        self.show("kfp_url", sent.url, "KFP:")

    def show(self, key: str, value: str, title: str) -> None:
        """Print `value` after `title`, and keep it under `key` for the `--json` output."""
        self._shown[key] = value
        (tell if self._as_json else say)(f"{title:<7} {value}")

    def conclude(self, *, tracked: bool) -> None:
        """Print the link to MLflow and, with `--wait`, follow the run and print its outcome.

        `tracked` says whether the pipeline makes MLflow runs. Exits with 1 if the run fails.
        """
        store = self.store if tracked else None
        if store:
            page = runs_page(store, store.uri, owner=None if self._cron else self._id)
            self.show("mlflow_url", page, "MLflow:")
        elif tracked:
            tell("For the link to MLflow, set MLFLOW_TRACKING_URI to the cluster's.")
        state = None
        for state in self._backend.states(self._id) if self._destination.wait else ():
            tell(state.lower())
        # A pod that was killed outright could not close its run.
        run_ids = stop_owned(store, self._id) if store and state else []
        if state not in (None, "SUCCEEDED"):
            if run_ids and not self._as_json:  # the values of a sweep that did finish
                print_outcome(run_ids)
            tell(f"os2e: the run ended as {state}; the cause is in its log in KFP")
            sys.exit(1)
        if self._as_json:
            print_json(self._shown | (outcome_as_json(run_ids) if run_ids else {}))
        elif run_ids:
            print_outcome(run_ids)
