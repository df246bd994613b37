"""List and check the items, features and networks of `os2e detect`."""

from pathlib import PurePosixPath

from os2e.data.dataset import Dataset
from os2e.data.detection import check_trainable, read_exemplars
from os2e.data.labels import event_named, likeness
from os2e.data.vectors import check_feature_files, feature_name
from os2e.errors import UserError, suggest
from os2e.features.settings import ClipSettings
from os2e.files import storage
from os2e.files.digests import file_digests
from os2e.home import check_home_outside
from os2e.media.formats import PHOTO_SUFFIXES
from os2e.pipeline.recipes import RunInputs, find_networks
from os2e.planning.parent import ParentRun
from os2e.settings.detection import DetectionSettings
from os2e.settings.layers import resolve

_FOR_PHOTOS = ("colour-sift",)
_RESERVED = ("fused", "early", "late", "LPBoost")


def find_inputs(data: str, settings: DetectionSettings, parent: ParentRun | None) -> RunInputs:
    """With the user's own features, no network is needed."""
    kept = _kept(data, settings, parent) if parent else {}
    parts, notes = kept, list[str]()
    needs_test = settings.test or (parent and "ingest/test" in parent.jobs)
    if "train" not in kept or (needs_test and "test" not in kept):
        parts = list_parts(storage.unescaped(data), settings, kept.get("train")) | kept
        notes = parts["train"].notes
    given = [storage.absolute(file) for file in settings.feature_files]
    if not (given or settings.streams or clip_settings(parts["train"], settings.clips).features):
        raise UserError(
            "photos have no motion; give them a stream, or set clips.features=[colour-sift]"
        )
    networks = find_networks({s.name: s.source for s in settings.streams if not given}, parent)
    reads_text = any(network.traits.reads_text for network in networks.values())
    notes = notes + _description_notes(parts["train"], settings, can_read=reads_text)
    if not given:
        return RunInputs(parts, networks, notes)
    before = {p: parent.jobs[f"features/{p}"].config["files"] for p in kept if parent}
    return RunInputs(parts, {}, notes, {p: before.get(p) or file_digests(given) for p in parts})


def events_of(train: Dataset, settings: DetectionSettings) -> tuple[list[str], dict[str, str]]:
    """The events that have a positive or a description, and the descriptions as they are spelt."""
    labels = (event for item in train.items for event in item.labels or ())
    spelt = {likeness(event): event for event in labels}
    descriptions = {
        spelt.setdefault(likeness(event), event_named(event)): text
        for event, text in settings.descriptions.items()
    }
    return sorted({*train.events, *descriptions}), descriptions


def _description_notes(train: Dataset, settings: DetectionSettings, *, can_read: bool) -> list[str]:
    """Refuse an event that has neither a positive nor a description that can be read."""
    alone = [event for event in events_of(train, settings)[0] if event not in train.events]
    if not alone:  # a rerun may have dropped the descriptions that were its only events
        check_trainable(train, train.events)
    if can_read and settings.learner.blend:
        return [f'"{e}" has no positive exemplar, so its description alone ranks.' for e in alone]
    needs = "learner.blend and a stream with a text tower, as in the preset quick"
    if alone:
        hint = f"; {suggest(alone[0], train.events)}" if train.events else ""
        raise UserError(
            f'descriptions: "{alone[0]}" has no positive exemplar, and a description alone needs '
            f"{needs}{hint}"
        )
    return [f"The descriptions are not used: they need {needs}."] * bool(settings.descriptions)


def list_parts(
    data: str, settings: DetectionSettings, train: Dataset | None = None
) -> dict[str, Dataset]:
    """DATA and the test items, checked and digested. A known `train` stands."""
    check_feature_files([storage.absolute(file) for file in settings.feature_files])
    for name in set(map(feature_name, settings.feature_files)) & set(_RESERVED):
        raise UserError(f'a feature file cannot be named "{name}", as a fusion is; rename it')
    if test := settings.test and storage.absolute(settings.test):
        check_home_outside(test)
    return read_exemplars(
        data,
        test or None,
        background=settings.background,
        needs_files=not settings.feature_files,
        max_unreadable=settings.max_unreadable,
        train=train,
        described=[*map(event_named, settings.descriptions)],
    )


def clip_settings(train: Dataset, clips: ClipSettings) -> ClipSettings:
    """Without the features of motion, if the training items are all photos."""
    if any(PurePosixPath(item.path).suffix.lower() not in PHOTO_SUFFIXES for item in train.items):
        return clips
    still = tuple(feature for feature in clips.features if feature in _FOR_PHOTOS)
    return clips.model_copy(update={"features": still})


def _kept(data: str, settings: DetectionSettings, parent: ParentRun) -> dict[str, Dataset]:
    """The parent run's listings that these settings leave as they were."""
    before = resolve(DetectionSettings, parent.settings)
    moved = any(getattr(before, k) != getattr(settings, k) for k in ("background", "feature_files"))
    parts = (
        []
        if moved or parent.plan.data != data
        else ["train", "test"][: 1 + (before.test == settings.test)]
    )
    return {part: listing for part in parts if (listing := parent.listing(part))}
