"""What a dataset holds and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from pydantic import Field

from os2e import progress
from os2e.arrays import Pixels
from os2e.data.dataset import Dataset, Item, Rejected
from os2e.data.duplicates import SIDE, duplicate_sets, fingerprint
from os2e.data.recognition import check_classes, check_photo_losses, read_photos, readable_photos
from os2e.data.settings import SPLITS, PhotoSettings, Split, SplitSettings
from os2e.data.splits import with_splits
from os2e.errors import UserError
from os2e.media.decoding import UnreadablePhotoError, decode, open_photo
from os2e.parallel import ahead
from os2e.records import Record


class Copy(Record):
    """A photo in a set of duplicates."""

    path: str
    event: str
    split: Split


class Audit(Record):
    """A dataset's classes, counts and flaws: what `os2e inspect` prints."""

    classes: list[str]
    counts: dict[Split, dict[str, int]]
    rejected: list[Rejected]
    duplicates: list[list[Copy]]
    """Every set of exact or near copies."""
    leaks: list[list[Copy]]
    """The sets of copies that lie in more than one split."""
    conflicts: list[list[Copy]]
    """The sets of copies that have more than one label."""
    shared_groups: list[str]
    """Groups of a label table that lie in more than one split."""
    tainted: list[str]
    """The test photos that a leak, a conflict or a shared group touches."""
    problem: str | None = None
    """Why a run would refuse the data. Missing splits are then not made."""
    notes: list[str] = Field(default_factory=list)


def audit(datasets: Sequence[Dataset], fingerprints: Pixels) -> Audit:
    """Count the datasets' photos, and find duplicates, leaks and conflicting labels among them.

    `fingerprints` are those of all the datasets' items, in order: (photos, SIDE, SIDE, 3).
    """
    items = [item for dataset in datasets for item in dataset.items]
    photos = [Copy(path=i.path, event=i.event, split=i.split or "train") for i in items]
    copies, grouped = defaultdict(list), defaultdict(list)
    for item, photo, number in zip(items, photos, duplicate_sets(fingerprints), strict=True):
        copies[number].append(photo)
        if item.group:
            grouped[item.group].append(photo)

    duplicates = [found for found in copies.values() if len(found) > 1]
    leaks = [found for found in duplicates if len({photo.split for photo in found}) > 1]
    conflicts = [found for found in duplicates if len({photo.event for photo in found}) > 1]
    shared = {name: found for name, found in grouped.items() if len({p.split for p in found}) > 1}
    touched = (photo for found in (*leaks, *conflicts, *shared.values()) for photo in found)
    classes = sorted({photo.event for photo in photos})
    counts = Counter((photo.split, photo.event) for photo in photos)
    return Audit(
        classes=classes,
        counts={split: {event: counts[split, event] for event in classes} for split in SPLITS},
        rejected=[each for dataset in datasets for each in dataset.rejected],
        duplicates=duplicates,
        leaks=leaks,
        conflicts=conflicts,
        shared_groups=sorted(shared),
        tainted=sorted({photo.path for photo in touched if photo.split == "test"}),
    )


def inspect(data: str, photos: PhotoSettings, split: SplitSettings) -> Audit:
    """Read and split `data` as a run would, keeping nothing, and going on where it would stop."""
    listed = read_photos(data, photos.model_copy(update={"max_unreadable": 1}))
    problems: list[str] = []
    with noting(problems):
        check_photo_losses(listed, photos)
        check_classes(listed)
    # Locations stand in for digests, which would cost a second read and a cache in OS2E_HOME.
    parts = listed.with_items([replace(i, digest=str(i.location)) for i in listed.items]).parts()
    datasets, fingerprints = [], []
    for index, (name, part) in enumerate(parts.items()):
        with progress.part(index, len(parts)):
            found, errors = _fingerprints(part, photos.short_side_px)
        readable, trained = part.without(errors), name == "train" and not problems
        with noting(problems):
            readable_photos(part, errors, photos, trained=trained)
            if trained:
                readable = with_splits(readable, found, split, make_test="test" not in parts)
        datasets.append(readable)
        fingerprints.append(found)
    if not any(map(len, datasets)):
        raise UserError(problems[0])
    outcome = {"problem": next(iter(problems), None), "notes": listed.notes}
    return audit(datasets, np.concatenate(fingerprints)).model_copy(update=outcome)


def _fingerprints(dataset: Dataset, short_side: int) -> tuple[Pixels, dict[str, str]]:
    """The readable photos' fingerprints, and why each of the others is unreadable, by digest."""
    errors = {}

    def attempt(item: Item) -> bytes:
        try:
            with open_photo(item.file.location, item.etag) as file:
                return fingerprint(decode(file, short_side)).tobytes()
        except UnreadablePhotoError as error:
            errors[item.digest] = str(error)
            return b""

    # Kept one by one, fingerprints would pin the freed photos around them in the threads' heaps.
    joined = bytearray()
    for each in ahead(attempt, progress.tracked(dataset.items)):
        joined += each
    return np.frombuffer(joined, np.uint8).reshape(-1, SIDE, SIDE, 3), errors


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add the message of a UserError in the block to `problems`, and go on."""
    try:
        yield
    except UserError as error:
        problems.append(str(error))
