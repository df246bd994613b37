"""`os2e inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from os2e.cli import options
from os2e.cli.output import print_json, print_some, print_table, say
from os2e.errors import UserError

if TYPE_CHECKING:
    from os2e.data.audit import Audit
    from os2e.settings.detection import DetectionSettings


def inspect(
    data: options.Data,
    detect: Annotated[
        bool, Option("--detect", help="Read it as os2e detect does. Clips are read so anyway.")
    ] = False,
    test: options.Test = None,
    features: options.Features = None,
    preset: options.Preset = "quick",
    config: options.Config = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Show how DATA is read and split, and what is wrong with it."""
    from os2e.cli.bars import Bars
    from os2e.data import audit
    from os2e.data.listing import holds_mostly_clips
    from os2e.files import storage
    from os2e.pipeline.presets import load_settings

    data = storage.absolute(data)
    with Bars().single("reading"):
        if detect or test or features or holds_mostly_clips(data):
            found = _for_detection(data, preset, config, assignments or [], test, features or [])
        else:
            settings = load_settings(preset, config, assignments or ())
            found = audit.inspect(data, settings.photos, settings.split)
    if as_json:
        print_json(found.model_dump())
    else:
        _print_audit(found)
    if found.problem:
        raise UserError(found.problem)


def _for_detection(
    data: str,
    preset: str,
    config: Path | None,
    assignments: list[str],
    test: str | None,
    features: list[str],
) -> "Audit":
    from os2e.data.clip_audit import inspect_exemplars
    from os2e.pipeline.requests import detection_requests

    request = detection_requests(data, preset, config, assignments, test, features)[0]
    settings = cast("DetectionSettings", request.settings)
    return inspect_exemplars(
        data,
        settings.test,
        background=settings.background,
        needs_files=not settings.feature_files,
        max_unreadable=settings.max_unreadable,
        described=bool(settings.descriptions),
    )


def _print_audit(found: "Audit") -> None:
    counts = found.counts.values()
    rows = [(event, *(split[event] for split in counts)) for event in found.classes]
    total = (f"{len(rows)} classes", *(sum(split.values()) for split in counts))
    print_table(("class", *found.counts), [*rows, total])
    say()
    for note in found.notes:
        say(note)
    say(f"Files left out: {len(found.rejected)}")
    print_some([f"{photo.path}: {photo.reason}" for photo in found.rejected])
    for title, sets in (
        ("Sets of duplicates", found.duplicates),
        ("Duplicates that cross splits", found.leaks),
        ("Duplicates with conflicting labels", found.conflicts),
    ):
        say(f"{title}: {len(sets)}")
        print_some([" = ".join(photo.path for photo in photos[:4]) for photos in sets], limit=5)
    if found.shared_groups:
        say(f"Groups that cross splits: {len(found.shared_groups)}")
        print_some(found.shared_groups)
