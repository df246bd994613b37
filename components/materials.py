"""A run's photos and weights: found now, or kept from the run that a rerun starts from."""

from dataclasses import dataclass
from typing import NamedTuple

from os2e.components import evaluate, ingest, source
from os2e.components.earlier import Earlier
from os2e.data import storage
from os2e.data.datasets import check_events, list_photos, set_test_apart
from os2e.data.listing import Listed, Listing, Rejected
from os2e.errors import UserError, suggest
from os2e.networks.files import source_digests
from os2e.networks.settings import SourceSettings
from os2e.settings.layers import resolve
from os2e.settings.schema import Settings, StreamSettings
from os2e.tracking.artifacts import Artifacts


class Photos(NamedTuple):
    listed: list[Listed]
    content: str

    @classmethod
    def of(cls, listing: Listing) -> "Photos":
        return cls(listing.photos, ingest.content_digest(listing.photos))


@dataclass(frozen=True)
class Materials:
    parts: dict[str, Photos]
    """"train", and "test" if the user gave test photos."""
    unlisted: list[Rejected]
    auxiliary: dict[str, Photos]
    weights: dict[str, dict[str, str]]
    """The digests of each stream's source files."""
    notes: list[str]


def find_materials(data: str, settings: Settings, earlier: Earlier | None) -> Materials:
    parts, unlisted, notes = _event_photos(data, settings, earlier)
    check_photos([photo for part in parts.values() for photo in part.listed], settings)
    with_photos = [s for s in settings.streams if "data" in settings.regimes_of(s)]
    return Materials(
        parts,
        unlisted,
        auxiliary={s.name: _auxiliary_photos(s, settings, earlier) for s in with_photos},
        weights={
            stream.name: stream_weights(stream.name, stream.source, earlier)
            for stream in settings.streams
        },
        notes=notes,
    )


def check_photos(photos: list[Listed], settings: Settings) -> None:
    """Refuse now what would otherwise fail after training."""
    check_events(photos)
    events = Listing(photos).events
    named = [("descriptions", event) for event in settings.descriptions]
    named += [("background", settings.background)] if settings.background else []
    for setting, event in named:
        if event not in events:
            raise UserError(f'{setting}: no class is named "{event}"; {suggest(event, events)}')
    has_val = settings.split.val or any(photo.split == "val" for photo in photos)
    if settings.fusion.method == "fitted" and not has_val:
        raise UserError(
            "fitted fusion needs validation photos; raise split.val, or set fusion.method=equal"
        )


def _event_photos(
    data: str, settings: Settings, earlier: Earlier | None
) -> tuple[dict[str, Photos], list[Rejected], list[str]]:
    kept: dict[str, Photos] = {}
    if earlier and earlier.plan.data == data:
        had = {job.name for job in earlier.plan.jobs}
        names = [name for name in ("train", "test") if f"ingest/{name}" in had]
        kept = {name: photos for name in names if (photos := _kept(name, settings, earlier))}
        if len(kept) == len(names):
            return kept, evaluate.Config(**earlier.plan.job("evaluate").config).unlisted, []
    listing = list_photos(storage.unescaped(data), settings.photos)
    listed = set_test_apart(listing).items()
    parts = {name: kept.get(name) or Photos.of(part) for name, part in listed}
    return parts, listing.rejected, listing.notes


def _auxiliary_photos(
    stream: StreamSettings, settings: Settings, earlier: Earlier | None
) -> Photos:
    before = (
        {s.name: s.auxiliary for s in resolve(Settings, earlier.settings).streams}
        if earlier
        else {}
    )
    same = earlier and before.get(stream.name) == stream.auxiliary
    if earlier and same and (kept := _kept(f"auxiliary/{stream.name}", settings, earlier)):
        return kept
    return Photos.of(list_photos(storage.absolute(str(stream.auxiliary)), settings.photos))


def _kept(name: str, settings: Settings, earlier: Earlier) -> Photos | None:
    """The photos of the earlier run's pack, if that pack can stand."""
    if not (job := earlier.kept(f"ingest/{name}")):
        return None
    config = ingest.Config(**job.config)
    if config.photos != settings.photos or config.split not in (None, settings.split):
        return None
    return Photos(ingest.listed_in(Artifacts(earlier.store, job.run_id)), config.content)


def stream_weights(name: str, network: SourceSettings, earlier: Earlier | None) -> dict[str, str]:
    job = earlier.kept(f"source/{name}") if earlier else None
    if job and (config := source.Config(**job.config)).source == network:
        return config.files
    return source_digests(network)
