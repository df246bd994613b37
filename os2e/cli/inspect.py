"""`os2e inspect`."""

from typing import TYPE_CHECKING

from os2e.cli import options
from os2e.cli.output import print_json, print_some, print_table, say
from os2e.errors import UserError

if TYPE_CHECKING:
    from os2e.data.audit import Audit


def inspect(
    data: options.Data,
    preset: options.Preset = "quick",
    config: options.Config = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Show how DATA is read and split, and what is wrong with it."""
    from os2e.cli.bars import Bars
    from os2e.data import audit
    from os2e.files import storage
    from os2e.pipeline.presets import load_settings

    settings = load_settings(preset, config, assignments or ())
    with Bars().single("reading"):
        found = audit.inspect(storage.absolute(data), settings.photos, settings.split)
    if as_json:
        print_json(found.model_dump())
    else:
        _print_audit(found)
    if found.problem:
        raise UserError(found.problem)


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
