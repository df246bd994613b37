"""The runs that a command asks for, and their form as a pipeline's parameters."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from os2e.errors import UserError
from os2e.files import storage
from os2e.pipeline.detection import DETECTION
from os2e.pipeline.photos import PHOTOS
from os2e.pipeline.presets import laid_over, load_settings, preset_named
from os2e.pipeline.recipes import Recipe
from os2e.planning.parent import ParentRun
from os2e.records import Record
from os2e.settings.detection import DetectionSettings
from os2e.settings.layers import AnySettings, Schema, Tree, resolve, schema_of, swept

RECIPES = (PHOTOS, DETECTION)


def recipe_of(schema: Schema) -> Recipe:
    """The recipe that takes these settings."""
    return next(recipe for recipe in RECIPES if recipe.schema is schema)


class RunRequest(NamedTuple):
    """One run: from `data`, or from `stage` onward of the run `rerun_of`."""

    settings: AnySettings
    preset: str
    data: str = ""
    rerun_of: str = ""
    stage: str = ""
    parent: AnySettings | None = None
    """The settings of `rerun_of`."""

    @property
    def recipe(self) -> Recipe:
        """The kind of run that it asks for."""
        return recipe_of(type(self.settings))

    @property
    def location(self) -> str:
        """Of its data, as the KFP pipeline takes it."""
        return self.data and storage.escaped(storage.absolute(self.data))

    def after(self, first: str) -> "RunRequest":
        """A sweep of reruns redoes its stage once, in the run `first`; the others go on from it."""
        return self._replace(rerun_of=first, stage="") if self.rerun_of else self

    def parameters(self) -> dict[str, str]:
        """As the KFP pipeline takes it."""
        return {
            "data": self.location,
            "preset": self.preset,
            "settings": as_parameter(self.settings),
            "rerun_of": self.rerun_of,
            "stage": self.stage,
        }


def run_requests(
    data: str, preset: str, config: Path | None, assignments: Sequence[str]
) -> list[RunRequest]:
    """One for each combination that the assignments sweep."""
    return [
        RunRequest(load_settings(preset, config, each), preset, data) for each in swept(assignments)
    ]


def detection_requests(
    data: str,
    preset: str,
    config: Path | None,
    assignments: Sequence[str],
    test: str | None = None,
    features: Sequence[str] = (),
) -> list[RunRequest]:
    """`run_requests` for `os2e detect`, with its `--test` and `--features`."""
    given: Tree = {"test": storage.absolute(test)} if test else {}
    given |= {"feature_files": [storage.absolute(file) for file in features]} if features else {}
    base = preset_named(preset, DetectionSettings)
    each = (laid_over(DetectionSettings, base, config, one, given) for one in swept(assignments))
    return [RunRequest(settings, preset, data) for settings in each]


def rerun_requests(
    run: str, stage: str, config: Path | None, assignments: Sequence[str]
) -> list[RunRequest]:
    """`run_requests` for redoing a stage of an earlier run, with that run's settings."""
    if not stage.strip("/"):
        raise UserError("--stage needs a stage's name, such as fuse or finetune/scenes")
    old = ParentRun(run, stage)
    base = old.settings
    schema: type[AnySettings] = schema_of(base)
    rest = (old.plan.preset, "", old.plan.run_id, old.stage, resolve(schema, base))
    return [RunRequest(laid_over(schema, base, config, each), *rest) for each in swept(assignments)]


def as_parameter(record: Record) -> str:
    """A record as JSON that reaches a task unchanged."""
    return _without_placeholders(record.model_dump_json())


def sweep_parameter(first: RunRequest, others: Sequence[RunRequest]) -> str:
    """As JSON, each of the `others`' `data` and sections of `settings` that are not the first's."""

    def difference(request: RunRequest) -> Tree:
        common, own = (each.settings.model_dump(mode="json") for each in (first, request))
        changed = {"settings": {key: value for key, value in own.items() if value != common[key]}}
        # An uploaded listing may depend on the settings.
        return changed | ({} if request.data == first.data else {"data": request.location})

    values = list(map(difference, others))
    return _without_placeholders(json.dumps(values, ensure_ascii=False, separators=(",", ":")))


def _without_placeholders(text: str) -> str:
    """Escape, in JSON, the "python3" and "{{$...}}" that KFP's runners rewrite in any argument."""
    for trap, escape in (("python3", r"python\u0033"), ("$", r"\u0024"), ("{{", r"{\u007b")):
        text = text.replace(trap, escape)
    return text
