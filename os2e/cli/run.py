"""`os2e run`, `os2e rerun` and `os2e draw`."""

from collections import Counter
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from os2e.cli import options
from os2e.cli.cluster_options import Destination, Pods, grouped
from os2e.cli.naming import named
from os2e.cli.output import print_json, tell
from os2e.cli.submit import send_requests
from os2e.errors import UserError

if TYPE_CHECKING:
    from os2e.pipeline.requests import RunRequest
    from os2e.planning.jobs import Job, Plan

Register = Annotated[str | None, Option(metavar="NAME", help="Add the model to MLflow's registry.")]


def run(
    data: options.Data,
    preset: options.Preset = "quick",
    config: options.Config = None,
    assignments: options.Assignments = None,
    register: Register = None,
    as_json: options.Json = False,
) -> None:
    """Train and evaluate a recogniser on this machine."""
    from os2e.pipeline.requests import run_requests

    run_here(run_requests(data, preset, config, assignments or ()), register, as_json)


@grouped
def rerun(
    run: options.Run,
    stage: Annotated[
        str, Option(metavar="NAME", help="A stage, or a branch such as finetune/scenes/knowledge.")
    ],
    config: options.Config = None,
    assignments: options.Assignments = None,
    register: Register = None,
    as_json: options.Json = False,
    *,
    destination: Destination,
    pods: Pods,
) -> None:
    """Redo one stage of a run and what follows, as a new run."""
    from os2e.pipeline.requests import rerun_requests

    if destination.host and register:
        raise UserError("--register works on this machine's runs; use MLflow's UI for a cluster's")
    requests = rerun_requests(named(run), stage, config, assignments or ())
    if destination.is_remote(pods):
        send_requests(requests, destination, pods, as_json)
    else:
        run_here(requests, register, as_json)


def draw(folder: Annotated[Path, Argument(help="A new folder.")]) -> None:
    """Draw a small labelled set, to try os2e without photos."""
    from os2e.data.drawing import draw_photos

    events = draw_photos(folder)
    tell(f"{folder} now holds drawn pictures, not photos, of: {', '.join(events)}.")


def run_here(requests: list["RunRequest"], register: str | None, as_json: bool) -> list[str]:
    """Carry out the requests on this machine, print how they came out, and return the runs' ids."""
    from os2e.cli.outcome import outcome_as_json, print_outcome
    from os2e.tracking import models
    from os2e.tracking.store import connect

    for device in {request.settings.device for request in requests} - {"auto", "cpu"}:
        from os2e.backbones.devices import pick_device

        pick_device(device)
    if register is not None:
        models.check_model_name(register)
        if len(requests) > 1:
            raise UserError("--register takes one run; sweep first, then register your choice")
    run_ids: list[str] = []
    for place, request in enumerate(requests, start=1):
        if len(requests) > 1:
            tell(f"Run {place} of {len(requests)}")
        run_ids.append(_run_with_bars(request.after(run_ids[0]) if run_ids else request).run_id)
    model_uri = models.register(connect(), run_ids[0], register) if register else None
    if model_uri:
        tell(f"Registered as {model_uri}")
    if as_json:
        print_json(outcome_as_json(run_ids) | {"registered_model": model_uri})
    else:
        print_outcome(run_ids)
    return run_ids


def _run_with_bars(request: "RunRequest") -> "Plan":
    from os2e.cli.bars import Bars
    from os2e.pipeline.local import run_locally
    from os2e.planning.execution import watch_job

    bars, planning = Bars(), ExitStack()
    to_do, started = Counter[str](), Counter[str]()

    def on_plan(plan: "Plan") -> None:
        planning.close()
        for note in plan.notes:
            tell(note)
        for stage in request.recipe.stage_names:
            if jobs := [job for job in plan.jobs if job.stage == stage]:
                to_do[stage] = sum(not job.reused for job in jobs)
                bars.add(stage, reused=not to_do[stage])

    def on_job(job: "Job") -> AbstractContextManager[None]:
        index = started[job.stage]  # a loop's jobs do not come in the plan's order
        started[job.stage] += 1
        return bars.working(job.stage, index, to_do[job.stage], job.name.partition("/")[2])

    with bars.shown(), planning, ExitStack() as watching:
        watching.callback(watch_job.reset, watch_job.set(on_job))
        bars.add("plan")
        planning.enter_context(bars.working("plan", detail="listing files, fetching weights"))
        return run_locally(request, on_plan=on_plan)
