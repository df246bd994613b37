"""Check a request, open its pipeline run, and list the work that is left."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from os2e.data import uploads
from os2e.errors import UserError, suggest
from os2e.files import storage
from os2e.home import check_home_outside
from os2e.pipeline.recipes import Recipe, RunInputs
from os2e.pipeline.requests import recipe_of
from os2e.planning.batches import Batch
from os2e.planning.execution import ending
from os2e.planning.jobs import Plan
from os2e.planning.listings import save_listing
from os2e.planning.parent import ParentRun
from os2e.planning.planner import Planner
from os2e.settings.layers import AnySettings, Tree, flattened, parse, resolve, schema_of
from os2e.tracking import runs
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import Store, connect, has_store

_CAPTION_CHARS = 60
_AFRESH = (
    "That run's stage outputs are in an earlier release's format, so every stage is computed "
    "afresh, with its settings, from its data as it is now."
)


def plan_runs(
    data: str,
    preset: str,
    settings: str,
    sweep: str,
    rerun_of: str,
    stage: str,
    presets: str,
    shards: int,
    max_tasks: int,
) -> dict[str, Any]:
    """Plan a run for each value of `sweep`, whose `data` and `settings` replace the common ones.

    `presets` maps names to settings; it, `settings` and `sweep` are YAML. Returns the `Batch`.
    """
    known, common, run_ids = parse(presets, "presets"), parse(settings, "settings"), list[str]()
    with ExitStack() as opened:
        for value in parse(f"values: {sweep}", "sweep")["values"]:
            asked = value.get("data", data), preset, common | value.get("settings", {})
            run_ids.append(_plan_run(*asked, rerun_of, stage, known, shards, opened))
    return Batch(run_ids=run_ids, max_tasks=max_tasks).model_dump()


def _plan_run(
    data: str,
    preset: str,
    overrides: Tree,
    rerun_of: str,
    stage: str,
    known: dict[str, Tree],
    shards: int,
    opened: ExitStack,
) -> str:
    """Returns the run's id. An error within `opened` stops that run."""
    if stage and not rerun_of:
        raise UserError("a stage to do again needs the run that it belongs to, in rerun_of")
    if not (data or rerun_of):
        raise UserError("data is empty; give the location of the labelled photos")
    parent = ParentRun(rerun_of, stage) if rerun_of else None
    if parent:
        data, preset = data or parent.plan.data, parent.plan.preset
    base = parent.settings if parent else _preset(preset, known)
    schema: type[AnySettings] = schema_of(base)
    if schema is not schema_of(next(iter(known.values()))):
        raise UserError("that run is of os2e's other pipeline; start its rerun from that one")
    settings = resolve(schema, base, overrides)
    if not parent:
        check_home_outside(storage.unescaped(data))
    if has_store():  # before any long download
        connect().check_artifact_store()
    recipe = recipe_of(schema)
    inputs = _find_inputs(recipe, data, settings, parent)

    store, tree = connect(), settings.model_dump(mode="json")
    location, params = storage.printable(storage.unescaped(data)), _as_params(settings)
    name = f"{_name_of(location)} {preset}"
    caption = _caption(params, resolve(schema, base)) or (
        parent and f"{parent.stage} again".strip()
    )
    tags = {"rerun_of": parent.plan.run_id, "rerun_stage": parent.stage} if parent else {}
    params = {"data": location, "preset": preset, **params}
    run_id = runs.open_run(store, f"{name}: {caption}" if caption else name, params, tags)
    opened.enter_context(_stopped_on_error(store, run_id))
    artifacts = Artifacts(store, run_id)
    artifacts.put(runs.SETTINGS, yaml.safe_dump(tree, sort_keys=False, allow_unicode=True).encode())
    for part, dataset in inputs.parts.items():
        save_listing(run_id, part, dataset)
    planner = Planner(store, run_id, parent=parent, shards=int(shards))
    recipe.plan_jobs(planner, settings, inputs)
    jobs = recipe.placed(planner.jobs)
    planned = Plan(run_id=run_id, data=data, preset=preset, jobs=jobs, notes=inputs.notes)
    artifacts.put(runs.PLAN, planned.model_dump_json(indent=1).encode())
    whole = {job.name: job.run_id for job in jobs if job.shard.total == 1}
    runs.link_stages(store, run_id, whole)
    return run_id


@contextmanager
def _stopped_on_error(store: Store, run_id: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with suppress(Exception):  # the first error is the one to tell
            runs.stop_run(store, run_id, ending(error))
        raise


def _find_inputs(
    recipe: Recipe, data: str, settings: AnySettings, parent: ParentRun | None
) -> RunInputs:
    if not parent or parent.jobs:
        return recipe.find_inputs(data, settings, parent)
    try:
        inputs = recipe.find_inputs(data, settings, parent)
    except UserError as error:
        raise UserError(f"{error}. {_AFRESH}") from error
    return replace(inputs, notes=[_AFRESH, *inputs.notes])


def _name_of(location: str) -> str:
    return Path(location).name.removesuffix(uploads.SUFFIX)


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
