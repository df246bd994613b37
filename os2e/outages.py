"""Wait for a server that has gone away, once it is known to be the right one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from os2e.errors import UserError

T = TypeVar("T")
_PATIENCE_SECONDS, _PAUSE_SECONDS = 600, 2
_patient = False  # for the whole process, as its threads share the servers


class UnreachableError(UserError):
    """A server gave no answer, or an error of its own."""


@contextmanager
def patience() -> Iterator[None]:
    """Wait out outages in the block. Elsewhere they fail at once, as a wrong address should."""
    global _patient
    before, _patient = _patient, True
    try:
        yield
    finally:
        _patient = before


def despite_outages(request: Callable[[], T]) -> T:
    """The answer to a request that is safe to repeat."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return request()
        except UnreachableError:
            if not _patient or time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_SECONDS)
