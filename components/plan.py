"""The first task: check the request, open the pipeline run, and list the work that is left."""

import json
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import yaml

from os2e.components.declaration import component
from os2e.components.jobs import PLAN, Plan
from os2e.components.photo_jobs import Materials, plan_jobs
from os2e.components.planner import Planner
from os2e.data import storage
from os2e.data.datasets import check_events, list_photos
from os2e.data.listing import Listing
from os2e.errors import UserError, suggest
from os2e.home import home
from os2e.networks.files import source_digests
from os2e.settings.layers import flattened, parse, resolve
from os2e.settings.schema import Settings
from os2e.tracking import runs
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import connect

ENCODED = "encoded:"
"""Marks a DATA that is percent-encoded, to pass through KFP unchanged."""


@component
def plan(data: str, preset: str, settings: str, presets: str) -> str:
    """Open the MLflow run and plan its jobs. Returns the run's id."""
    from os2e.components.tasks import run_task

    return str(run_task("plan.plan_run", data, preset, settings, presets))


@component
def pending(run_id: str, stage: str) -> list[str]:
    """The tasks that a stage has left to do."""
    from os2e.components.tasks import run_task

    return list(run_task("jobs.tasks_left", run_id, stage))


def plan_run(data: str, preset: str, overrides: str, presets: str) -> str:
    """`presets` maps names to settings; it and `overrides` are YAML."""
    known = parse(presets, "presets")
    if preset not in known:
        raise UserError(f'there is no preset "{preset}"; {suggest(preset, known)}')
    settings = resolve(known[preset], parse(overrides, "settings"))
    if data.startswith(ENCODED):
        data = unquote(data.removeprefix(ENCODED), errors="surrogateescape")
    materials = _materials(data, settings)

    store = connect()
    tree = settings.model_dump(mode="json")
    params = {"data": storage.printable(data), "preset": preset} | {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in flattened(tree)
    }
    run_id = runs.open_run(store, f"{Path(params['data']).name} {preset}", params)
    try:
        planner = Planner(store, run_id)
        plan_jobs(planner, settings, materials)
        artifacts = Artifacts(store, run_id)
        folder = artifacts.writable()
        Plan(run_id=run_id, jobs=planner.jobs, notes=list(_notes(settings))).save(folder / PLAN)
        text = yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)
        (folder / "settings.yaml").write_text(text, encoding="utf-8")
        artifacts.upload()
        runs.link_stages(store, run_id, {job.name: job.run_id for job in planner.jobs})
    except BaseException:
        runs.stop_run(store, run_id, "FAILED")
        raise
    return run_id


def _materials(data: str, settings: Settings) -> Materials:
    if Path(data).is_dir() and home().is_relative_to(Path(data).resolve()):
        raise UserError(
            f"os2e would keep its runs in {home()}, inside your data; "
            "start it from another folder, or set OS2E_HOME"
        )
    listing = list_photos(data, settings.photos)
    _check(listing, settings)
    with_photos = [s for s in settings.streams if "data" in settings.regimes_of(s)]
    return Materials(
        listing=listing,
        auxiliary={
            stream.name: list_photos(storage.absolute(str(stream.auxiliary)), settings.photos)
            for stream in with_photos
        },
        weights={stream.name: source_digests(stream.source) for stream in settings.streams},
    )


def _check(listing: Listing, settings: Settings) -> None:
    """Refuse now what would otherwise fail after training."""
    check_events(listing.photos, listing.photos)
    named = [("descriptions", event) for event in settings.descriptions]
    named += [("background", settings.background)] if settings.background else []
    for setting, event in named:
        if event not in listing.events:
            raise UserError(
                f'{setting}: no class is named "{event}"; {suggest(event, listing.events)}'
            )
    has_val = settings.split.val or any(photo.split == "val" for photo in listing.photos)
    if settings.fusion.method == "fitted" and not has_val:
        raise UserError(
            "fitted fusion needs validation photos; raise split.val, or set fusion.method=equal"
        )


def _notes(settings: Settings) -> Iterator[str]:
    lacking = [stream.name for stream in settings.streams if not stream.auxiliary]
    if lacking and "data" in (settings.regimes or ["data"]):
        yield (
            f"The data regime is left out for {' and '.join(lacking)}, for want of auxiliary "
            f"photos (--set streams.{lacking[0]}.auxiliary=FOLDER)."
        )
