"""`os2e runs`, `os2e report`, `os2e ui` and `os2e prune`."""

import shutil
import sys
import webbrowser
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Option

from os2e.cli import options
from os2e.cli.naming import named
from os2e.cli.output import percent, print_json, print_some, print_table, say, tell
from os2e.cli.ports import check_free
from os2e.files.disk import is_full, release_reserve
from os2e.home import home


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
    run: options.Run = "latest",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Save a copy instead.")
    ] = None,
) -> None:
    """Print where a run's HTML report is, and open it."""
    from os2e.tracking.runs import find_run, run_artifact
    from os2e.tracking.store import connect

    store = connect(create=False)
    page = run_artifact(store, find_run(store, named(run)).run_id, "report.html")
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
    if store.is_served:
        say(runs_page(store, store.uri))
        return
    check_free("127.0.0.1", port)
    tell(f"Starting MLflow at {runs_page(store, f'http://127.0.0.1:{port}')} (Ctrl-C stops it)")
    become_server(store, port)


def prune(
    keep: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Also delete all but the newest N finished runs."),
    ] = None,
    all_users: Annotated[
        bool, Option("--all-users", help="Prune everyone's runs, not only your own.")
    ] = False,
    archives: Annotated[
        bool, Option("--archives", help="Also delete the features of labelled archives.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    as_json: options.Json = False,
) -> None:
    """Free the disk of what no kept run or registered model needs."""
    from os2e.planning.jobs import stage_runs_of
    from os2e.tracking import pruning
    from os2e.tracking.store import connect

    if is_full(home()):
        release_reserve(home())
    store = connect(create=False)
    pruned = pruning.prune(
        store, stage_runs_of, keep=keep, dry_run=dry_run, all_users=all_users, archives=archives
    )
    if as_json:
        print_json(pruned._asdict())
        return
    say(
        f"{'Would delete' if dry_run else 'Deleted'} {len(pruned.runs)} runs and "
        f"{len(pruned.stage_runs)} stage runs: {pruned.freed_bytes / 1e6:,.0f} MB on this disk."
    )
    print_some(pruned.runs)
    if keep is None:
        say("Finished runs were kept; --keep N deletes the older ones.")
