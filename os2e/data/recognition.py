"""Photos for recognition, with one label each, and the checks that they can be trained on."""

from collections.abc import Mapping
from dataclasses import replace

from os2e.data.dataset import POSITIVE, Dataset, Rejected
from os2e.data.labels import respelt
from os2e.data.listing import CLIP_SUFFIXES
from os2e.data.readers import LAYOUTS, read_dataset
from os2e.data.readers.source import Source
from os2e.data.settings import PhotoSettings
from os2e.errors import UserError, closest


def read_photos(location: str, settings: PhotoSettings) -> Dataset:
    """List labelled photos in any layout, sorted by path and event. None is decoded."""
    listed = _one_label_each(read_dataset(Source(location)))
    if not listed.items:
        raise UserError(f"{location}: found no labelled photos; expected {LAYOUTS}")
    check_photo_losses(listed, settings)
    listed = respelt(listed)
    # A row that was typed twice is one photo.
    distinct = {(i.path, i.event, i.split, i.group, i.location): i for i in listed.items}
    return listed.with_items(sorted(distinct.values(), key=lambda i: (i.path, i.event)))


def readable_photos(
    dataset: Dataset, errors: Mapping[str, str], settings: PhotoSettings, *, trained: bool
) -> Dataset:
    """Reject the photos that could not be decoded, and refuse the rest if they will not do.

    `errors` has the reasons, by digest. Only these count against `settings.max_unreadable`: what
    the reader rejected was checked then. If `trained`, every class must keep a training photo.
    """
    check_photo_losses(Dataset(items=dataset.items).without(errors), settings)
    if trained:
        check_classes(dataset, errors)
    return dataset.without(errors)


def check_classes(dataset: Dataset, errors: Mapping[str, str] | None = None) -> None:
    """Refuse fewer than two classes to train on, or a class with no training photo.

    `errors` says why some photos are unreadable, by digest.
    """
    errors = errors or {}
    training = [dataset.items[row] for row in dataset.rows("train")]
    known = sorted({photo.event for photo in training if photo.digest not in errors})
    if lost := [photo for photo in training if photo.digest in errors and photo.event not in known]:
        raise UserError(
            f'the class "{lost[0].event}" has no readable training photos ({lost[0].path}: '
            f"{errors[lost[0].digest]}); repair them, or remove the class"
        )
    if len(known) < 2:
        found = f'only the class "{known[0]}"' if known else "no class"
        raise UserError(f"the training photos have {found}; at least two classes are needed")
    if unknown := sorted(set(dataset.events) - set(known)):
        hint = closest(unknown[0], known) or "add some, or remove the class"
        raise UserError(f'the class "{unknown[0]}" has no training photos; {hint}')


def check_photo_losses(dataset: Dataset, settings: PhotoSettings) -> None:
    """Refuse a dataset with too many rejected photos. If they are clips, point to `detect`."""
    try:
        dataset.check_losses(settings.max_unreadable, "photos", "photos.max_unreadable")
    except UserError:
        if (path := dataset.rejected[0].path).lower().endswith(tuple(CLIP_SUFFIXES)):
            raise UserError(f"{path} is a clip, not a photo; for clips, use os2e detect") from None
        raise


def _one_label_each(dataset: Dataset) -> Dataset:
    """An item for each positive label. A listing made for detection may have several, or none."""
    items, rejected = [], []
    for item in dataset.items:
        events = [event for event, role in (item.labels or {}).items() if role == POSITIVE]
        items += [replace(item, labels={event: POSITIVE}) for event in events]
        if not events:
            rejected.append(Rejected(path=item.path, reason="no label"))
    return dataset.with_items(items, rejected)
