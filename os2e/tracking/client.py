"""Wrap MLflow's clients, to retry through outages and name the setting at fault in errors."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from os2e.errors import UserError
from os2e.outages import UnreachableError, despite_outages


class PatientClient:
    """A proxy for an MLflow `client` of the server at `uri`, with retries and plain errors."""

    def __init__(self, client: object, uri: str) -> None:
        self._client, self._uri = client, uri

    def __getattr__(self, name: str) -> Callable[..., Any]:
        ask = partial(self._ask, getattr(self._client, name))
        return lambda *args, **kwargs: despite_outages(partial(ask, *args, **kwargs))

    def _ask(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except (MlflowException, requests.RequestException) as error:
            if (status := _status(error)) >= 500:
                raise _unreachable(self._uri) from error
            if status in (401, 403):
                # With sign-in, MLflow answers 403 for what does not exist, too.
                causes = ", and the server's --allowed-hosts; or there is no such run or model"
                raise UserError(
                    f"MLflow at {without_sign_in(self._uri)} refuses ({status}); check "
                    "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
                    f"MLFLOW_TRACKING_TOKEN{causes if status == 403 else ''}"
                ) from error
            raise


def paged(search: Callable[..., Any]) -> Iterator[Any]:
    """Yield the results from every page of an MLflow search."""
    token = None
    while True:
        yield from (page := search(page_token=token))
        if not (token := page.token):
            return


def search_runs(
    client: Any, experiments: Sequence[str], query: str, view: int = ViewType.ACTIVE_ONLY
) -> Iterator[Any]:
    """Every run of the `experiments` that matches `query`, newest first."""
    return paged(partial(client.search_runs, list(experiments), query, view, max_results=200))


def check_reachable(uri: str) -> None:
    """Fail within seconds if the server is down. MLflow's own client would wait minutes."""
    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=5)
    except requests.exceptions.SSLError:
        pass  # it answers; certificates are for MLflow's client to judge
    except requests.RequestException as error:
        raise _unreachable(uri) from error


def without_sign_in(uri: str) -> str:
    """The URI without its user name, password and query, so that it is safe to show."""
    parts = urlsplit(uri)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def _status(error: Any) -> int:
    if isinstance(error, requests.RequestException):
        return 503 if error.response is None else error.response.status_code
    return int(error.get_http_status_code())


def _unreachable(uri: str) -> UnreachableError:
    return UnreachableError(
        f"MLflow at {without_sign_in(uri)} does not answer, or fails; check MLFLOW_TRACKING_URI"
    )
