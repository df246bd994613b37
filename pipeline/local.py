"""Run the DAG on this machine with `kfp.local`, doing its tasks' work in this process."""

import builtins
import json
import multiprocessing
import os
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kfp import local

from os2e.errors import UserError
from os2e.files.disk import hold_reserve, is_full, release_reserve
from os2e.home import home
from os2e.pipeline.dags import training_pipeline
from os2e.pipeline.handover import HOST_SOCKET
from os2e.pipeline.pod import call
from os2e.pipeline.requests import RunRequest
from os2e.planning.execution import ending
from os2e.planning.jobs import Plan, load_plan
from os2e.tracking.runs import stop_run
from os2e.tracking.store import connect

_DAG_ENDED = b"[]"
_PRINT = print
_STOPS = (signal.SIGINT, signal.SIGTERM)


def run_locally(
    request: RunRequest, *, on_plan: Callable[[Plan], None] = lambda plan: None
) -> Plan:
    """Run to the end and return the plan, or raise what the failing task raised."""
    plans: list[Plan] = []

    def perform(function: str, *arguments: Any) -> Any:
        result = call(function, *arguments)
        if function == "plan.plan_runs":
            plans.append(load_plan(*result["run_ids"]))
            hold_reserve(home())
            on_plan(plans[0])
        return result

    try:
        host(training_pipeline(request.recipe), request.parameters(), perform)
    except BaseException as error:
        if full := isinstance(error, Exception) and is_full(home()):
            release_reserve(home())
        if plans:
            with suppress(Exception):  # the first error is the one to tell
                stop_run(connect(), plans[0].run_id, ending(error))
        if full:
            raise UserError(
                f"the disk of {home()} is full; make room (see os2e prune) or move that folder "
                "and set OS2E_HOME, then start the same command again"
            ) from error
        raise
    return plans[0]


def host(pipeline: Any, arguments: dict[str, str], perform: Callable[..., Any]) -> None:
    """Let KFP schedule `pipeline` on a thread, and `perform` the calls that its tasks hand over."""
    failures: list[BaseException] = []
    with TemporaryDirectory(prefix="os2e-") as scratch, _hosting(Path(scratch)) as listener:

        def schedule() -> None:
            try:
                pipeline(**arguments)
            except Exception as error:
                log = Path(scratch, "kfp.log").read_text(errors="replace")
                error.add_note(f"The end of KFP's log:\n{log[-3000:]}")
                failures.append(error)
            finally:
                with Client(listener.address) as connection:
                    connection.send_bytes(_DAG_ENDED)

        scheduler = threading.Thread(target=schedule, daemon=True)
        scheduler.start()
        # After a failure KFP still starts the tasks that it has queued: those are turned away.
        while scheduler.is_alive():
            try:
                with listener.accept() as connection:
                    if (request := connection.recv_bytes()) == _DAG_ENDED:
                        break
                    with _own_print():
                        reply = {} if failures else {"result": perform(*json.loads(request))}
                    connection.send_bytes(json.dumps(reply).encode())
            except BaseException as error:
                failures.append(error)
    if failures:
        raise next((error for error in failures if not isinstance(error, Exception)), failures[0])


@contextmanager
def _own_print() -> Iterator[None]:
    """KFP replaces `print` while a task runs, and Numba then fails to import."""
    theirs, builtins.print = builtins.print, _PRINT
    try:
        yield
    finally:
        builtins.print = theirs


@contextmanager
def _hosting(scratch: Path) -> Iterator[Listener]:
    """A socket for the tasks in a private folder, KFP's log set aside, SIGTERM as Ctrl-C."""
    (workspace := scratch / "workspace").mkdir()
    local.init(local.SubprocessRunner(use_venv=False), str(scratch / "outputs"), str(workspace))
    # KFP warns of the image's name, and of settings that only a cluster uses.
    warnings.filterwarnings("ignore", module=r"kfp\.local")
    stops = _STOPS if threading.current_thread() is threading.main_thread() else ()
    handlers = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    # KFP pastes the interpreter's path into a shell script as it is, spaces and all. DDP's ranks
    # need it unquoted.
    multiprocessing.set_executable(sys.executable)
    python, sys.executable = sys.executable, shlex.quote(sys.executable)
    address = os.environ[HOST_SOCKET] = str(scratch / "host")
    try:
        with (
            Listener(address) as listener,
            (scratch / "kfp.log").open("w", buffering=1, errors="replace") as log,
            redirect_stdout(log),
        ):
            yield listener
    finally:
        del os.environ[HOST_SOCKET]
        sys.executable = python
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
