"""How every component is declared to KFP."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from kfp import dsl

from os2e.environment import in_task_process

IMAGE = f"os2e:{version('os2e')}"
"""An image with os2e installed. Nothing is installed when a task starts."""


def component(function: Callable[..., Any]) -> Any:
    # A running task imports its stage's file for `work`, and there KFP leaves its compiler out.
    if in_task_process():
        return function
    return dsl.component(
        function, base_image=IMAGE, install_kfp_package=False, artifact_previews=False
    )
