"""Do a task's work in a child process of its pod, and start that again if it fails.

KFP 2.17 tells Argo to retry only a pod that is lost, and not one that exits with an error or a
signal. A child also gets its own S3 keys, which KFP's launcher in the same container must not see.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from os2e.environment import POD_PREFIX, RETRIES, S3_KEYS
from os2e.errors import UserError
from os2e.outages import UnreachableError

_BAD_INPUT, _STOPPED = 2, 128 + signal.SIGTERM
_PAUSE_SECONDS = 5


def call(function: str, *arguments: Any) -> Any:
    """Call `function`, given as "module.name" within `os2e.pipeline`, in this process."""
    module, name = function.split(".")
    return getattr(importlib.import_module(f"os2e.pipeline.{module}"), name)(*arguments)


def call_with_retries(function: str, *arguments: Any) -> Any:
    """`call` in a child. Bad input is not tried again, as it would fail again."""
    retries = int(os.environ.get(RETRIES, 0))
    with TemporaryDirectory() as scratch:
        request, reply = Path(scratch, "request"), Path(scratch, "reply")
        request.write_text(json.dumps([function, *arguments]))
        for attempt in range(1, retries + 2):
            if not (status := _attempt(request, reply)):
                return json.loads(reply.read_bytes())
            if status < 0:
                advice = "; if for lack of memory, raise --memory" * (status == -signal.SIGKILL)
                _log(f"the task was ended by {signal.Signals(-status).name}{advice}")
            if status in (_BAD_INPUT, _STOPPED) or attempt > retries:
                break
            _log(f"retry {attempt} of {retries}")
            time.sleep(_PAUSE_SECONDS * attempt)
    sys.exit(status if status > 0 else 128 - status)


def task_environment() -> dict[str, str]:
    """The pod's variables, with those of our S3 Secret under the names that boto3 reads."""
    ours = {key: value for key in S3_KEYS if (value := os.environ.get(POD_PREFIX + key))}
    # The launcher's own token or endpoint would not go with our keys.
    theirs = (*S3_KEYS, "AWS_ENDPOINT_URL_S3") if "AWS_ACCESS_KEY_ID" in ours else ()
    return {key: value for key, value in os.environ.items() if key not in theirs} | ours


def _attempt(request: Path, reply: Path) -> int:
    command = [sys.executable, "-P", "-m", "os2e.pipeline.pod", str(request), str(reply)]
    signal.signal(signal.SIGTERM, _interrupt)
    with subprocess.Popen(command, env=task_environment()) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            child.terminate()
            child.wait()
            return _STOPPED


def _interrupt(*signal_and_frame: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second would stop the run being closed
    raise KeyboardInterrupt


def _log(message: str) -> None:
    print(f"os2e: {message}", file=sys.stderr, flush=True)


def _serve(request: Path, reply: Path) -> int:
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        reply.write_text(json.dumps(call(*json.loads(request.read_bytes()))))
    except KeyboardInterrupt:
        return _STOPPED
    except UserError as error:
        _log(str(error))  # and no traceback: its causes may quote an address with its password
        return 1 if isinstance(error, UnreachableError) else _BAD_INPUT
    return 0


if __name__ == "__main__":
    sys.exit(_serve(*map(Path, sys.argv[1:])))
