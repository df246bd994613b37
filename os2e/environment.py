"""What the environment says of the machine. None of it is part of a run's settings."""

import os
from contextlib import suppress
from typing import TypeVar

from os2e.errors import UserError

N = TypeVar("N", int, float)
KFP_RUN_ID = "OS2E_KFP_RUN_ID"
RANKS = "OS2E_RANKS"


def in_task_process() -> bool:
    """Whether KFP started this process, to run one task."""
    return os.environ.get("_KFP_RUNTIME") == "true"


def positive_number(variable: str, default: N) -> N:
    text = os.environ.get(variable) or default
    with suppress(ValueError):
        if (number := type(default)(text)) > 0:
            return number
    raise UserError(f'{variable}: expected a positive number such as {default} (got "{text}")')
