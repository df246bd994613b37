"""Tell how finished runs came out."""

from typing import Any

from os2e.cli.compare import compared, print_comparison
from os2e.cli.output import cost, percent, print_some, print_table, say
from os2e.evaluation.summary import DetectionSummary, Summary, load_summary
from os2e.planning.jobs import load_plan
from os2e.tracking.runs import find_run, run_artifact
from os2e.tracking.store import connect


def outcome_as_json(run_ids: list[str]) -> dict[str, Any]:
    """The last run's results and, after a sweep, every run's."""
    each = [_as_json(run_id) for run_id in run_ids]
    return each[-1] | ({"sweep": each} if len(each) > 1 else {})


def print_outcome(run_ids: list[str]) -> None:
    """One run's figures, or after a sweep a comparison."""
    say()
    summary = _summary(run_ids[0])
    if len(run_ids) > 1:
        print_comparison(compared(run_ids))
        say("Choose by the validation row: a choice by the test items flatters their figures.")
    elif isinstance(summary, Summary):
        _print_summary(summary)
        _print_caveats(summary)
    else:
        _print_detection(summary)
        _print_caveats(summary)
        say(f"Rankings: {run_artifact(connect(), run_ids[0], 'rankings')}")
    run = run_ids[0][:8] if len(run_ids) == 1 else "RUN"
    say()
    if len(run_ids) == 1:
        say(
            "Encoded {encoded} items; {reused} came from the feature store.".format(
                **_item_counts(run_ids[0])
            )
        )
    say(f"Next:  os2e predict {run} FILES    os2e report {run}    os2e ui")


def _summary(run_id: str) -> Summary | DetectionSummary:
    return load_summary(run_artifact(connect(), run_id, "summary.json"))


def _item_counts(run_id: str) -> dict[str, int]:
    metrics = find_run(connect(), run_id).metrics
    return {name: int(metrics[f"items_{name}"]) for name in ("encoded", "reused")}


def _as_json(run_id: str) -> dict[str, Any]:
    plan, summary = load_plan(run_id), _summary(run_id)
    figures = summary.model_dump(exclude={"format_version", "curves"})
    return {
        "run_id": run_id,
        **figures,
        "items": figures.get("items", {}) | _item_counts(run_id),
        "notes": plan.notes + summary.notes,
        "stages": [job.model_dump(include={"name", "reused", "run_id"}) for job in plan.jobs],
    }


def _print_summary(summary: Summary) -> None:
    metrics = summary.metrics
    held_out = {member: figures.mean_accuracy for member, figures in summary.val_members.items()}
    members = [
        (
            member,
            "stopped" if member in summary.stopped else percent(held_out.get(member)),
            percent(figures.mean_accuracy),
            percent(figures.map),
            percent(summary.weights.get(member)),
        )
        for member, figures in summary.members.items()
    ]
    shipped = [percent(metrics.get(key)) for key in ("val_mean_accuracy", "mean_accuracy", "map")]
    fast = [percent(metrics.get(key)) for key in ("mean_accuracy_fast", "map_fast")]
    print_table(
        ("mean accuracy, %", "held out", f"{summary.photos['test']} test photos", "mAP", "weight"),
        [*members, ("shipped model", *shipped, ""), ("  with predict --fast", "", *fast, "")],
    )
    top5 = percent(metrics["top5_accuracy"])
    low, high = map(percent, summary.intervals["mean_accuracy"])
    say()
    say(f"Mean accuracy: {low} to {high} (95% interval). Top-5: {top5}.")
    if "right_share" in metrics:
        right, wrong, none = (
            percent(metrics[f"{n}_share"]) for n in ("right", "wrong", "declined")
        )
        say(f'Test photos: {right}% right, {wrong}% wrong, {none}% "none of these".')
    if metrics["leaked_photos"]:
        without = percent(metrics.get("mean_accuracy_without_leaks"))
        say(
            f"{metrics['leaked_photos']:.0f} test photos leak across splits or conflict in their "
            f"labels; without them the mean accuracy is {without}."
        )


def _print_detection(summary: DetectionSummary) -> None:
    def figures(*shares: float | None, ndc: float | None) -> list[str]:
        return [*map(percent, shares), cost(ndc)]

    metrics, rows = summary.metrics, []
    for name, e in summary.events.items():
        measured = figures(e.precision, e.recall, e.ap, e.pmiss, ndc=e.ndc)
        rows.append((name, e.positives, e.related, e.detections, *measured))
    mean = figures(metrics.get("map"), metrics.get("pmiss"), ndc=metrics.get("ndc"))
    titles = ("detected", "right, %", "found, %", "AP, %", "Pmiss, %", "NDC")
    print_table(("event", "positives", "related", *titles), [*rows, ("mean", *[""] * 5, *mean)])
    if "map" not in metrics:
        return
    own = ("ours/", "paper/")
    rivals = {name: m["map"] for name, m in summary.methods.items() if not name.startswith(own)}
    best, (low, high) = max(rivals, key=rivals.__getitem__), map(percent, summary.intervals["map"])
    say()
    say(f"mAP: {low} to {high} (95% interval). The best baseline, {best}: {percent(rivals[best])}.")


def _print_caveats(summary: Summary | DetectionSummary) -> None:
    for note in summary.notes:
        say(note)
    if summary.rejected:
        say(f"{len(summary.rejected)} files were left out:")
        print_some([f"{photo.path}: {photo.reason}" for photo in summary.rejected])
