"""`os2e run` and `os2e draw`."""

from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from os2e.cli import options
from os2e.cli.output import percent, print_json, print_some, print_table, say, tell

if TYPE_CHECKING:
    from os2e.components.jobs import Job, Plan
    from os2e.evaluation.summary import Summary
    from os2e.settings.schema import Settings


def run(
    data: options.Data,
    preset: options.Preset = "quick",
    config: options.Config = None,
    assignments: options.Assignments = None,
    register: Annotated[
        str | None, Option(metavar="NAME", help="Add the model to MLflow's registry.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train and evaluate a recogniser on this machine."""
    from os2e.pipeline.presets import load_settings

    settings = load_settings(preset, config, assignments or ())
    if settings.device not in ("auto", "cpu"):
        from os2e.networks.devices import pick_device

        pick_device(settings.device)

    from os2e.evaluation.summary import Summary
    from os2e.tracking import models
    from os2e.tracking.artifacts import Artifacts
    from os2e.tracking.store import connect

    if register is not None:
        models.check_model_name(register)
    plan = _run_with_bars(data, settings, preset)
    summary = Summary.load(Artifacts(connect(), plan.run_id).fetch("summary.json"))
    model_uri = models.register(connect(), plan.run_id, register) if register else None
    if as_json:
        print_json(
            {
                "run_id": plan.run_id,
                **summary.model_dump(exclude={"format_version", "curves"}),
                "notes": plan.notes + summary.notes,
                "stages": [
                    job.model_dump(include={"name", "reused", "run_id"}) for job in plan.jobs
                ],
                "registered_model": model_uri,
            }
        )
    else:
        _print_summary(plan.run_id, summary, model_uri)


def draw(folder: Annotated[Path, Argument(help="A new folder.")]) -> None:
    """Draw a small labelled set, to try os2e without photos."""
    from os2e.data.drawing import draw_photos

    events = draw_photos(folder)
    tell(f"{folder} now holds drawn pictures, not photos, of: {', '.join(events)}.")


def _run_with_bars(data: str, settings: "Settings", preset: str) -> "Plan":
    from os2e.cli.bars import Bars
    from os2e.components.jobs import watch_job
    from os2e.pipeline.local import run_locally
    from os2e.pipeline.photos import STAGES

    bars, planning = Bars(), ExitStack()
    left: dict[str, list[str]] = {}

    def on_plan(plan: "Plan") -> None:
        planning.close()
        for note in plan.notes:
            tell(note)
        for stage in STAGES:
            if jobs := [job for job in plan.jobs if job.stage == stage]:
                left[stage] = [job.name for job in jobs if not job.reused]
                bars.add(stage, reused=not left[stage])

    def on_job(job: "Job") -> AbstractContextManager[None]:
        names = left[job.stage]
        return bars.working(
            job.stage, names.index(job.name), len(names), job.name.partition("/")[2]
        )

    watch_job.set(on_job)
    with bars.shown(), planning:
        bars.add("plan")
        planning.enter_context(bars.working("plan", detail="listing photos, fetching weights"))
        return run_locally(data, settings, preset=preset, on_plan=on_plan)


def _print_summary(run_id: str, summary: "Summary", model_uri: str | None) -> None:
    metrics = summary.metrics
    members = [
        (
            member,
            percent(figures.mean_accuracy),
            percent(figures.map),
            percent(summary.weights.get(member)),
        )
        for member, figures in summary.members.items()
    ]
    shipped = ("shipped model", percent(metrics["mean_accuracy"]), percent(metrics["map"]), "")
    say()
    print_table(
        (f"on {summary.photos['test']} test photos, %", "mean accuracy", "mAP", "weight"),
        [*members, shipped],
    )
    top5 = percent(metrics["top5_accuracy"])
    low, high = map(percent, summary.intervals["mean_accuracy"])
    say()
    say(f"Mean accuracy: {low} to {high} (95% interval). Top-5: {top5}.")
    if metrics["leaked_photos"]:
        without = percent(metrics.get("mean_accuracy_without_leaks"))
        say(
            f"{metrics['leaked_photos']:.0f} test photos leak across splits or conflict in their "
            f"labels; without them the mean accuracy is {without}."
        )
    for note in summary.notes:
        say(note)
    if summary.rejected:
        say(f"{len(summary.rejected)} files were left out:")
        print_some([f"{photo.path}: {photo.reason}" for photo in summary.rejected])
    if model_uri:
        say(f"Registered as {model_uri}")
    say()
    say(f"Next:  os2e predict {run_id[:8]} PHOTOS    os2e report {run_id[:8]}    os2e ui")
