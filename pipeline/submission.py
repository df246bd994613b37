"""Send a pipeline to a KFP backend, and follow it."""

import os
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import kfp
import requests
import urllib3
from kfp.client import ServiceAccountTokenVolumeCredentials
from kfp_server_api import ApiException

from os2e.errors import UserError
from os2e.outages import UnreachableError, despite_outages, patience

_ENDS = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
_POLL_SECONDS = 5
_SIGN_IN = "sign in with OS2E_KFP_TOKEN or OS2E_KFP_COOKIES, and check --namespace"


class Submitted(NamedTuple):
    """The id of a KFP run or recurring run, and its page in KFP's UI."""

    id: str
    url: str


def compile_pipeline(pipeline: Any, path: Path) -> None:
    """Compile a KFP pipeline to a YAML file."""
    kfp.compiler.Compiler().compile(pipeline, str(path))


def kfp_cron(schedule: str) -> str:
    """Check a cron schedule and convert it to KFP's form, whose first field is the second."""
    fields = schedule.split()
    if re.fullmatch(r"@(hourly|daily|weekly|monthly|yearly)", schedule):
        return schedule
    if len(fields) not in (5, 6) or not all(re.fullmatch(r"[\w*?,/-]+", f) for f in fields):
        raise UserError(f'--schedule {schedule}: expected cron\'s fields, such as "0 3 * * 1"')
    return " ".join(["0", *fields][-6:])


class Backend:
    """A KFP backend. The constructor checks access, and finds or creates the experiment."""

    def __init__(
        self,
        host: str,
        *,
        namespace: str | None = None,
        experiment: str = "os2e",
        token: str | None = None,
        cookies: str | None = None,
    ) -> None:
        self._host = host.rstrip("/")
        projected = not (token or cookies) and "KF_PIPELINES_SA_TOKEN_PATH" in os.environ
        health = self._health(token, cookies)
        # The first is the API server's own answer, and the second that of the UI in front of it.
        release = re.match(
            r"2\.(\d+)", health.get("tag_name") or health.get("apiServerTagName", "")
        )
        self.takes_retry_policy = bool(release and int(release[1]) >= 18)
        if health.get("multi_user") and not namespace:
            raise UserError(f"{self._host} serves several users; give your --namespace")
        with self._asking():
            self._client = kfp.Client(
                self._host,
                namespace=namespace or "",
                existing_token=token,
                cookies=cookies,
                credentials=ServiceAccountTokenVolumeCredentials() if projected else None,
            )
            found = self._client.create_experiment(experiment, namespace=namespace)
        self._experiment_id = found.experiment_id

    def start(
        self,
        pipeline: Any,
        name: str,
        arguments: dict[str, str],
        *,
        service_account: str | None = None,
        cron: str | None = None,
    ) -> Submitted:
        """Start a run with KFP's cache off, or with `cron` create a recurring run."""
        with TemporaryDirectory() as scratch, self._asking():
            compile_pipeline(pipeline, package := Path(scratch, "pipeline.yaml"))
            request = {
                "experiment_id": self._experiment_id,
                "job_name": name,
                "pipeline_package_path": str(package),
                "params": arguments,
                "enable_caching": False,
                "service_account": service_account,
            }
            if cron:
                recurring = self._client.create_recurring_run(
                    **request, cron_expression=cron, no_catchup=True, max_concurrency="1"
                )
                run_id, page = recurring.recurring_run_id, "recurringrun"
            else:
                run_id, page = self._client.run_pipeline(**request).run_id, "runs"
        return Submitted(run_id, f"{self._host}/#/{page}/details/{run_id}")

    def states(self, run_id: str) -> Iterator[str]:
        """Poll a run until it ends, and yield each new state."""

        def ask() -> str:
            with self._asking():
                return str(self._client.get_run(run_id).state or "PENDING")

        state = None
        while state not in _ENDS:
            time.sleep(_POLL_SECONDS if state else 0)
            with patience():
                before, state = state, despite_outages(ask)
            if state != before:
                yield state

    def _health(self, token: str | None, cookies: str | None) -> dict[str, Any]:
        """Ask the health endpoint directly: KFP's client has no timeout, and retries a refusal."""
        address = urlsplit(self._host)
        if address.scheme not in ("http", "https") or "@" in address.netloc:
            raise UserError(f"--host takes an http:// or https:// address alone; {_SIGN_IN}")
        if not re.fullmatch(r"[ -~]*", f"{token}{cookies}"):
            raise UserError("the token or the cookies hold a line break or another stray character")
        headers = {"Authorization": token and f"Bearer {token}", "Cookie": cookies}
        try:
            url = f"{self._host}/apis/v2beta1/healthz"
            reply = requests.get(url, headers=headers, timeout=5, allow_redirects=False)
        except requests.RequestException as error:
            cause = type(error).__name__
            raise UserError(
                f"KFP at {self._host} does not answer ({cause}); check --host"
            ) from error
        if reply.is_redirect or reply.status_code in (401, 403):
            raise UserError(f"KFP at {self._host} refuses ({reply.status_code}); {_SIGN_IN}")
        with suppress(requests.RequestException):
            reply.raise_for_status()
            return dict(reply.json())
        raise UserError(f'{self._host} is not KFP\'s API; in Kubeflow, --host ends in "/pipeline"')

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Silence KFP's client, and replace its errors, which quote request headers."""
        try:
            with redirect_stdout(StringIO()), warnings.catch_warnings(action="ignore"):
                yield
        except urllib3.exceptions.HTTPError as error:
            raise UnreachableError(f"KFP at {self._host} does not answer") from error
        except ApiException as error:
            said = f"KFP at {self._host} says {error.status}: {str(error.body or '')[:300]}"
            if error.status in (401, 403):
                raise UserError(f"{said}; {_SIGN_IN}") from error
            raise (UnreachableError if error.status >= 500 else UserError)(said) from error
