"""The body of every task: call a function here, or in the process that is running the pipeline.

In a pod, a task does its own work. On one machine it hands the call to `os2e run`, which has
torch and MLflow loaded already; a fresh process would spend seconds on that for each task.
This module imports nothing heavy, to keep that hand-over cheap.
"""

import importlib
import json
import os
import signal
import sys
from multiprocessing.connection import Client
from typing import Any

from os2e.environment import in_task_process
from os2e.errors import UserError

HOST_SOCKET = "OS2E_HOST_SOCKET"


def run_task(function: str, *arguments: str | int) -> Any:
    """Call `function`, given as "module.name" within `os2e.pipeline`. The result is JSON-like."""
    address = os.environ.get(HOST_SOCKET)
    if not address:
        return _in_a_pod(function, *arguments) if in_task_process() else call(function, *arguments)
    with Client(address) as host:
        host.send_bytes(json.dumps([function, *arguments]).encode())
        reply = json.loads(host.recv_bytes())
    return reply["result"] if "result" in reply else sys.exit("the run has stopped")


def _in_a_pod(function: str, *arguments: str | int) -> Any:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run gets closed
    try:
        return call(function, *arguments)
    except UserError as error:
        sys.exit(f"os2e: {error}")  # its causes may quote an address with its password


def call(function: str, *arguments: str | int) -> Any:
    """`run_task` in this process."""
    module, name = function.split(".")
    return getattr(importlib.import_module(f"os2e.pipeline.{module}"), name)(*arguments)
