"""List and check the photos and networks of `os2e run`."""

from collections.abc import Iterator

import numpy as np

from os2e.data.dataset import Dataset
from os2e.data.folds import even_sample
from os2e.data.recognition import check_classes, read_photos
from os2e.data.splits import with_splits
from os2e.errors import UserError, suggest
from os2e.files import storage
from os2e.pipeline.recipes import RunInputs, find_networks
from os2e.planning.parent import ParentRun
from os2e.settings.layers import resolve
from os2e.settings.schema import Settings, StreamSettings

MAX_AUXILIARY = 10_000
"""With cached crops, so many auxiliary photos are encoded at most, whatever the events' labels."""


def find_inputs(data: str, settings: Settings, parent: ParentRun | None) -> RunInputs:
    """The training part carries all that the reader left out."""
    parts = _event_photos(data, settings, parent)
    check_photos(parts, settings)
    networks = find_networks({stream.name: stream.source for stream in settings.streams}, parent)
    bare = [name for name, network in networks.items() if not network.traits.has_concepts]
    for stream in settings.streams:
        if "data" in settings.regimes_of(stream, has_concepts=stream.name not in bare):
            parts[f"auxiliary/{stream.name}"] = _auxiliary_photos(stream, settings, parent)
    return RunInputs(parts, networks, [*parts["train"].notes, *_notes(settings, bare)])


def check_photos(parts: dict[str, Dataset], settings: Settings) -> None:
    """Refuse now what would otherwise fail after the photos have been encoded, or trained on."""
    check_classes(whole := Dataset(items=[item for part in parts.values() for item in part.items]))
    named = [("descriptions", event) for event in settings.descriptions]
    named += [("background", settings.background)] if settings.background else []
    for setting, event in named:
        if event not in whole.events:
            raise UserError(
                f'{setting}: no class is named "{event}"; {suggest(event, whole.events)}'
            )
    if settings.fusion.method == "fitted" and not (settings.split.val or len(whole.rows("val"))):
        raise UserError(
            "fitted fusion needs validation photos; raise split.val, or set fusion.method=equal"
        )
    with_splits(parts["train"], None, settings.split, make_test="test" not in parts)


def _event_photos(data: str, settings: Settings, parent: ParentRun | None) -> dict[str, Dataset]:
    kept: dict[str, Dataset] = {}
    if parent and parent.plan.data == data:
        names = [name for name in ("train", "test") if f"ingest/{name}" in parent.jobs]
        kept = {name: listing for name in names if (listing := parent.listing(name))}
        if names and len(kept) == len(names):
            return kept
    parts = read_photos(storage.unescaped(data), settings.photos).parts()
    return {
        n: part.with_items(kept[n].items) if n in kept else part.digested()
        for n, part in parts.items()
    }


def _auxiliary_photos(
    stream: StreamSettings, settings: Settings, parent: ParentRun | None
) -> Dataset:
    if parent and (kept := parent.listing(f"auxiliary/{stream.name}")):
        before = resolve(Settings, parent.settings)
        same = any(
            s.name == stream.name and s.auxiliary == stream.auxiliary for s in before.streams
        )
        if same and before.training.crops == settings.training.crops:
            return kept
    photos = read_photos(storage.absolute(str(stream.auxiliary)), settings.photos)
    limit = MAX_AUXILIARY if settings.training.crops == "cached" else len(photos)
    rows = np.sort(even_sample(photos.labels(), limit))
    return Dataset(items=[photos.items[row] for row in rows]).digested()


def _notes(settings: Settings, bare: list[str]) -> Iterator[str]:
    if settings.regimes == ():
        return
    if bare:
        yield (
            f"The network of {' and '.join(bare)} has no classifier or text tower, and so no "
            "concepts: it is fine-tuned under the initialization regime alone."
        )
    lacking = [s.name for s in settings.streams if not s.auxiliary and s.name not in bare]
    if lacking and "data" in (settings.regimes or ["data"]):
        yield (
            f"The data regime is left out for {' and '.join(lacking)}, for want of auxiliary "
            f"photos (--set streams.{lacking[0]}.auxiliary=FOLDER)."
        )
