"""A detection run's items, features and weights: found now, or kept from the run it redoes."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from os2e.components.detection import features, ingest
from os2e.components.earlier import Earlier
from os2e.components.materials import stream_weights
from os2e.data import storage
from os2e.data.collection import Collection, Part, merged
from os2e.data.digests import UNREADABLE, content_digests
from os2e.data.exemplars import Lister
from os2e.data.formats import PHOTO_SUFFIXES
from os2e.data.vectors import check_feature_files, feature_name
from os2e.errors import UserError
from os2e.home import check_home_outside
from os2e.settings.detection import DetectionSettings
from os2e.settings.layers import resolve
from os2e.tracking.artifacts import Artifacts
from os2e.video.settings import MOTION, ClipSettings

_FOR_PHOTOS = ("colour-sift",)
_RESERVED = ("fused", "early", "late", "LPBoost")


@dataclass(frozen=True)
class Materials:
    parts: dict[Part, Collection]
    """"train", and "test" if there is anything to rank."""
    files: dict[Part, dict[str, str]]
    """The digests of the user's feature files."""
    weights: dict[str, dict[str, str]]
    clips: ClipSettings | None
    """None if the features are the user's."""
    notes: list[str]

    @property
    def features(self) -> list[str]:
        if not self.clips:
            return [feature_name(file) for file in self.files["train"]]
        return [*self.weights, *[MOTION] * (MOTION in self.clips.features), *self.clips.bags]


def find_materials(data: str, settings: DetectionSettings, earlier: Earlier | None) -> Materials:
    kept = _kept(data, settings, earlier) if earlier else {}
    parts, notes = {part: collection for part, (collection, _) in kept.items()}, list[str]()
    had_test = earlier and any(job.name == "ingest/test" for job in earlier.plan.jobs)
    if "train" not in kept or ("test" not in kept and (had_test or settings.test)):
        listed, notes = list_parts(storage.unescaped(data), settings, parts.get("train"))
        parts = listed | parts
    given = [storage.absolute(file) for file in settings.feature_files]
    files = {p: kept[p][1] if p in kept else features.file_digests(given) for p in parts}
    if given:
        return Materials(parts, files, {}, None, notes)
    weights = {s.name: stream_weights(s.name, s.source, earlier) for s in settings.streams}
    clips = _clip_settings(parts["train"], settings.clips)
    materials = Materials(parts, files, weights, clips, notes)
    if not materials.features:
        raise UserError(
            "photos have no motion; give them a stream, or set clips.features=[colour-sift]"
        )
    return materials


def list_parts(
    data: str, settings: DetectionSettings, train: Collection | None = None
) -> tuple[dict[Part, Collection], list[str]]:
    """DATA and the test items, checked and digested, and notes on them. A known `train` stands."""
    check_feature_files([storage.absolute(file) for file in settings.feature_files])
    for name in set(map(feature_name, settings.feature_files)) & set(_RESERVED):
        raise UserError(f'a feature file cannot be named "{name}", as a fusion is; rename it')
    lister = Lister(settings.background, needs_files=not settings.feature_files)
    listed = train if train and settings.test else lister.labelled(data)
    train = train or _without_copies(_digested(listed.only("train"), settings))
    train.check_losses(settings.max_unreadable)
    train.check_trainable(train.events)
    if settings.test:
        check_home_outside(location := storage.absolute(settings.test))
        test = lister.to_rank(location, train.events)
    else:
        test = Collection(items=listed.only("test").items)
    parts: dict[Part, Collection] = {"train": train}
    if test.items:
        parts["test"] = _digested(test, settings)
    return parts, lister.notes


def _digested(collection: Collection, settings: DetectionSettings) -> Collection:
    items = collection.items
    if settings.feature_files:  # the items' own files are never opened
        items = [item.model_copy(update={"location": None, "etag": None}) for item in items]
    else:
        pairs = zip(items, content_digests(item.file for item in items), strict=True)
        items = [item.model_copy(update={"digest": digest}) for item, digest in pairs]
    return collection.model_copy(update={"items": items})


def _without_copies(collection: Collection) -> Collection:
    """A clip filed as one event's positive and as another's near miss is one item."""
    keys = [i.path if i.digest in (None, UNREADABLE) else i.digest for i in collection.items]
    return collection.model_copy(update={"items": merged(collection.items, keys)})


def _clip_settings(train: Collection, clips: ClipSettings) -> ClipSettings:
    if any(PurePosixPath(item.path).suffix.lower() not in PHOTO_SUFFIXES for item in train.items):
        return clips
    still = tuple(feature for feature in clips.features if feature in _FOR_PHOTOS)
    return clips.model_copy(update={"features": still})


def _kept(
    data: str, settings: DetectionSettings, earlier: Earlier
) -> dict[Part, tuple[Collection, dict[str, str]]]:
    """The earlier run's parts that can stand, each with its feature files' digests."""
    before, found = resolve(DetectionSettings, earlier.settings), {}
    moved = any(getattr(before, k) != getattr(settings, k) for k in ("background", "feature_files"))
    parts: list[Part] = ["train", "test"] if before.test == settings.test else ["train"]
    for part in () if moved or earlier.plan.data != data else parts:
        labels, featured = (earlier.kept(f"{stage}/{part}") for stage in ("ingest", "features"))
        if labels and featured:
            collection = ingest.collection_in(Artifacts(earlier.store, labels.run_id))
            found[part] = collection, features.Config(**featured.config).files
    return found
