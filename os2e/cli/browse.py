"""`os2e runs`, `os2e report` and `os2e ui`."""

import shutil
import sys
import webbrowser
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from os2e.cli import options
from os2e.cli.output import percent, print_json, print_table, say, tell
from os2e.cli.ports import check_free
from os2e.errors import UserError


def runs(
    limit: Annotated[int, Option(min=1, help="How many to list.")] = 20,
    as_json: options.Json = False,
) -> None:
    """List runs, newest first."""
    from os2e.tracking.runs import all_runs
    from os2e.tracking.store import connect, has_store

    found = list(islice(all_runs(connect()), limit)) if has_store() else []
    if as_json:
        print_json([run._asdict() | {"started": run.started.isoformat()} for run in found])
    elif not found:
        tell("There are no runs yet; start one with: os2e run DATA")
    else:
        rows = (
            (
                run.run_id[:8],
                f"{run.started:%Y-%m-%d %H:%M}",
                run.name,
                run.status.lower(),
                percent(run.metrics.get("mean_accuracy")),
                percent(run.metrics.get("map")),
            )
            for run in found
        )
        print_table(("run", "started", "name", "status", "mean accuracy", "mAP"), rows, text=4)


def report(
    run: Annotated[str, Argument(help='An id, a unique prefix of one, or "latest".')] = "latest",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Save a copy instead.")
    ] = None,
) -> None:
    """Print where a run's HTML report is, and open it."""
    from os2e.tracking.runs import run_artifact
    from os2e.tracking.store import connect

    page = run_artifact(connect(create=False), run, "report.html")
    if not page.is_file():
        raise UserError(f"{page} is gone; start the run again to get it back")
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        page = Path(shutil.copy(page, output))
    say(str(page))
    if not output and sys.stdout.isatty():
        webbrowser.open(page.as_uri())


def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Open MLflow's web interface, to compare runs."""
    from os2e.tracking.store import connect
    from os2e.tracking.ui import become_server, runs_page

    store = connect()
    if store.uri.startswith(("http://", "https://")):
        say(runs_page(store, store.uri))
        return
    check_free("127.0.0.1", port)
    tell(f"Starting MLflow at {runs_page(store, f'http://127.0.0.1:{port}')} (Ctrl-C stops it)")
    become_server(store, port)
