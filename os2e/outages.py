"""Retry requests while a server is down, once it is known to be the right server."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from os2e.errors import UserError

T = TypeVar("T")
_PATIENCE_SECONDS, _PAUSE_SECONDS = 600, 2
_patient = False  # for the whole process, as its threads share the servers


class UnreachableError(UserError):
    """A server gave no answer, or a 5xx error."""


@contextmanager
def patience() -> Iterator[None]:
    """Retry through outages in the block. Elsewhere they fail at once, as a wrong URL should."""
    global _patient
    before, _patient = _patient, True
    try:
        yield
    finally:
        _patient = before


def despite_outages(request: Callable[[], T]) -> T:
    """Call an idempotent `request`. Inside `patience`, retry it for up to ten minutes."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return request()
        except UnreachableError:
            if not _patient or time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_SECONDS)
