"""What the environment says of the machine. None of it is part of a run's settings."""

import getpass
import os
import platform
from contextlib import suppress
from typing import TypeVar

from os2e.errors import UserError

N = TypeVar("N", int, float)
KFP_RUN_ID = "OS2E_KFP_RUN_ID"
MLFLOW_UI = "OS2E_MLFLOW_UI"
RANKS = "OS2E_RANKS"
RETRIES = "OS2E_RETRIES"
USER = "OS2E_USER"
S3_KEYS = (
    "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL",
    "AWS_DEFAULT_REGION",
)  # fmt: skip
POD_PREFIX = "OS2E_"
"""Before each of the `S3_KEYS` in a task's pod, where KFP's launcher would else use them."""


def in_task_process() -> bool:
    """Whether KFP started this process, to run one task."""
    return os.environ.get("_KFP_RUNTIME") == "true"


def user_name() -> str:
    """Whose runs these are. A team may share one MLflow account, and notebooks one login."""
    if name := os.environ.get(USER):
        return name
    if in_task_process():
        return "kfp"
    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        login = str(os.getuid())
    account = os.environ.get("MLFLOW_TRACKING_USERNAME")
    return f"{login}@{platform.node()}" + (f" as {account}" if account else "")


def runs_int8() -> bool:
    """Whether this machine's CPU is one on which networks are run in 8 bits: any x86-64."""
    return platform.machine().lower() in ("x86_64", "amd64")


def positive_number(variable: str, default: N) -> N:
    """The value of an environment variable that must be a positive number."""
    text = os.environ.get(variable) or default
    with suppress(ValueError):
        if (number := type(default)(text)) > 0:
            return number
    raise UserError(f'{variable}: expected a positive number such as {default} (got "{text}")')
