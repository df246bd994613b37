"""`os2e compare`."""

from typing import Annotated, Any

from typer import Argument

from os2e.cli import options
from os2e.cli.output import percent, print_json, print_table, say
from os2e.errors import UserError

_METRICS = {
    "mean_accuracy": "mean accuracy",
    "map": "mAP",
    "top5_accuracy": "top-5",
    "val_mean_accuracy": "mean accuracy, validation",
    "pmiss": "Pmiss",
    "val_map": "mAP, validation",
}
_MEMBER = "member_accuracy/"
_SHOWN_CHARS = 40


def compare(
    runs: Annotated[list[str], Argument(help="Two or more; each is measured against the first.")],
    as_json: options.Json = False,
) -> None:
    """Show how runs differ in their settings and their metrics."""
    if len(runs) < 2:
        raise UserError("name at least two runs to compare; see: os2e runs")
    (print_json if as_json else print_comparison)(compared(runs))


def compared(names: list[str]) -> dict[str, Any]:
    """The named runs' metrics, differing settings and paired differences, ready for JSON."""
    from os2e.evaluation.comparison import TEST_SCORES, Answers, difference
    from os2e.evaluation.detection import rankings
    from os2e.tracking.runs import find_run, run_artifact
    from os2e.tracking.store import connect

    store = connect(create=False)
    runs = [find_run(store, name) for name in names]
    if len({run.params.get("pipeline") for run in runs}) > 1:
        raise UserError("a run of os2e detect cannot be compared with one of os2e run")
    files = [run_artifact(store, run.run_id, TEST_SCORES) for run in runs]
    if "pipeline" in runs[0].params:
        ranked, *later = map(rankings.Rankings.load, files)
        differences = [rankings.difference(ranked, each) for each in later]
    else:
        first, *others = map(Answers.load, files)
        differences = [difference(first, answers) for answers in others]
    keys = sorted({key for run in runs for key in run.params})
    settings = {key: [run.params.get(key) for run in runs] for key in keys}
    return {
        "runs": [{"run_id": run.run_id, "name": run.name, "metrics": run.metrics} for run in runs],
        "settings": {key: each for key, each in settings.items() if len(set(each)) > 1},
        "differences": [
            {"run_id": run.run_id, **found.model_dump()}
            for run, found in zip(runs[1:], differences, strict=True)
        ],
    }


def print_comparison(found: dict[str, Any]) -> None:
    """Print the result of `compared` as a table, with a column for each run."""
    runs, differences = found["runs"], found["differences"]
    rows = [[key, *map(_shortened, values)] for key, values in found["settings"].items()]
    for metric, title in _METRICS.items():
        if not any(metric in run["metrics"] for run in runs):
            continue
        rows.append([f"{title}, %", *(percent(run["metrics"].get(metric)) for run in runs)])
        if any(changes := [other["changes"].get(metric) for other in differences]):
            rows.append(["  less the first (95% interval)", "", *map(_change, changes)])
    members = sorted({key for run in runs for key in run["metrics"] if key.startswith(_MEMBER)})
    for key in members:
        if len(set(values := [run["metrics"].get(key) for run in runs])) > 1:
            rows.append([f"{key.removeprefix(_MEMBER)} alone, %", *map(percent, values)])
    print_table(["run", *(run["run_id"][:8] for run in runs)], rows)
    for other in differences:
        if not other["same_test_set"]:
            say(
                f"{other['run_id'][:8]} had a different test set from the first run, so their "
                f"metrics are not comparable. They share {other['shared_photos']} items"
                + (", on which the differences are measured." if other["changes"] else ".")
            )


def _shortened(value: str | None) -> str:
    if value is None:
        return "-"
    return value if len(value) <= _SHOWN_CHARS else f"...{value[3 - _SHOWN_CHARS :]}"


def _change(change: dict[str, Any] | None) -> str:
    if not change:
        return "-"
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(
        *(100 * v for v in (change["value"], *change["interval"]))
    )
