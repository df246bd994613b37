"""The entry point: the table of commands, and how errors become messages and exit codes."""

import atexit
import errno
import gc
import sys

import typer

from os2e.cli import browse, compare, detect, inspect, predict, run, ship, submit
from os2e.cli.output import tell
from os2e.errors import UserError

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Turn a folder of labelled photos into an event recogniser.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    detect.detect,
    run.rerun,
    submit.submit,
    submit.compile_,
    inspect.inspect,
    predict.predict,
    detect.score,
    browse.runs,
    compare.compare,
    browse.report,
    browse.ui,
    browse.prune,
    ship.export,
    ship.serve,
    run.draw,
):
    app.command(command.__name__.rstrip("_"))(command)


def main() -> None:
    """Run the command line. An error that the user can fix prints one line and exits with 2."""
    # Loading torch and MLflow makes a million lasting objects, which the collector would walk
    # again and again, and once more at exit: a third of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        app()
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EACCES, errno.EROFS, errno.ENOTDIR):
            raise
        _fail(f"{error.filename or 'cannot write'}: {error.strerror}")


def _fail(message: str) -> None:
    tell(f"os2e: {message}")
    sys.exit(2)
