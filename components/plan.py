"""The first task: check the request, open the pipeline run, and list the work that is left."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import yaml

from os2e.components import materials, photo_jobs
from os2e.components.declaration import component
from os2e.components.detection import jobs as detection_jobs
from os2e.components.detection import materials as detection_materials
from os2e.components.earlier import Earlier
from os2e.components.execution import ending
from os2e.components.jobs import Plan
from os2e.components.planner import Planner
from os2e.data import storage, uploads
from os2e.errors import UserError, suggest
from os2e.home import check_home_outside
from os2e.settings.layers import AnySettings, Tree, flattened, parse, resolve, schema_of
from os2e.settings.schema import Settings
from os2e.tracking import runs
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import connect, has_store

_CAPTION_CHARS = 60


@component
def plan(
    data: str, preset: str, settings: str, rerun_of: str, stage: str, presets: str, shards: int
) -> str:
    """Open the MLflow run and plan its jobs. Returns the run's id."""
    from os2e.components.tasks import run_task

    return str(run_task("plan.plan_run", data, preset, settings, rerun_of, stage, presets, shards))


@component
def pending(run_id: str, loop: str) -> list[str]:
    """The tasks that a loop has left to do."""
    from os2e.components.tasks import run_task

    return list(run_task("execution.tasks_left", run_id, loop))


def plan_run(
    data: str, preset: str, overrides: str, rerun_of: str, stage: str, presets: str, shards: int
) -> str:
    """`presets` maps names to settings; it and `overrides` are YAML."""
    if stage and not rerun_of:
        raise UserError("a stage to do again needs the run that it belongs to, in rerun_of")
    if not (data or rerun_of):
        raise UserError("data is empty; give the location of the labelled photos")
    earlier = Earlier(rerun_of, stage) if rerun_of else None
    if earlier:
        data, preset = data or earlier.plan.data, earlier.plan.preset
    known: dict[str, Tree] = parse(presets, "presets")
    base = earlier.settings if earlier else _preset(preset, known)
    schema: type[AnySettings] = schema_of(base)
    if schema is not schema_of(next(iter(known.values()))):
        raise UserError("that run is of os2e's other pipeline; start its rerun from that one")
    settings = resolve(schema, base, parse(overrides, "settings"))
    if not earlier:
        check_home_outside(storage.unescaped(data))
    if has_store():  # before any long download
        connect().check_artifact_store()
    plan_jobs, notes = _prepared(data, settings, earlier)

    store, tree = connect(), settings.model_dump(mode="json")
    location, params = storage.printable(storage.unescaped(data)), _as_params(settings)
    name = f"{_name_of(location)} {preset}"
    caption = _caption(params, resolve(schema, base)) or (
        earlier and f"{earlier.stage} again".strip()
    )
    tags = {"rerun_of": earlier.plan.run_id, "rerun_stage": earlier.stage} if earlier else {}
    params = {"data": location, "preset": preset, **params}
    run_id = runs.open_run(store, f"{name}: {caption}" if caption else name, params, tags)
    try:
        artifacts = Artifacts(store, run_id)
        artifacts.put(
            runs.SETTINGS, yaml.safe_dump(tree, sort_keys=False, allow_unicode=True).encode()
        )
        detects = schema is not Settings
        planner = Planner(store, run_id, earlier=earlier, shards=int(shards), detects=detects)
        plan_jobs(planner)
        planned = Plan(run_id=run_id, data=data, preset=preset, jobs=planner.jobs, notes=notes)
        artifacts.put(runs.PLAN, planned.model_dump_json(indent=1).encode())
        whole = {job.name: job.run_id for job in planner.jobs if job.shard.total == 1}
        runs.link_stages(store, run_id, whole)
    except BaseException as error:
        with suppress(Exception):  # the first error is the one to tell
            runs.stop_run(store, run_id, ending(error))
        raise
    return run_id


def _prepared(
    data: str, settings: AnySettings, earlier: Earlier | None
) -> tuple[Callable[[Planner], None], list[str]]:
    """Find and check the run's materials. Returns what plans its jobs, and notes for the user."""
    if isinstance(settings, Settings):
        photos = materials.find_materials(data, settings, earlier)
        notes = [*photos.notes, *_notes(settings)]
        return partial(photo_jobs.plan_jobs, settings=settings, materials=photos), notes
    items = detection_materials.find_materials(data, settings, earlier)
    return partial(detection_jobs.plan_jobs, settings=settings, materials=items), items.notes


def _name_of(location: str) -> str:
    return Path(location).name.removesuffix(uploads.SUFFIX).removesuffix(uploads.COLLECTION_SUFFIX)


def _as_params(settings: AnySettings) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in flattened(settings.model_dump(mode="json"))
    }


def _caption(params: dict[str, str], base: AnySettings) -> str:
    """How a run differs from its preset, or from the run that it redoes, if that is brief."""
    before = _as_params(base)
    changes = (f"{key}={value}" for key, value in params.items() if value != before.get(key))
    caption = ", ".join(change.removeprefix("streams.") for change in changes)
    return caption if len(caption) <= _CAPTION_CHARS else ""


def _preset(name: str, known: dict[str, Tree]) -> Tree:
    if name not in known:
        raise UserError(f'there is no preset "{name}"; {suggest(name, known)}')
    return known[name]


def _notes(settings: Settings) -> Iterator[str]:
    lacking = [stream.name for stream in settings.streams if not stream.auxiliary]
    if lacking and "data" in (settings.regimes or ["data"]):
        yield (
            f"The data regime is left out for {' and '.join(lacking)}, for want of auxiliary "
            f"photos (--set streams.{lacking[0]}.auxiliary=FOLDER)."
        )
