"""What a dataset holds and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic import Field

from os2e import progress
from os2e.data.datasets import check_events, check_losses, list_photos, set_test_apart
from os2e.data.duplicates import duplicate_sets
from os2e.data.ingest import catalogue, checked_catalogue, decode_all
from os2e.data.listing import Rejected
from os2e.data.pack import Pack
from os2e.data.settings import SPLITS, PhotoSettings, Split, SplitSettings
from os2e.errors import UserError
from os2e.records import Record


class Copy(Record):
    path: str
    event: str
    split: Split


class Audit(Record):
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


def audit(packs: Sequence[Pack], unlisted: Sequence[Rejected]) -> Audit:
    """Check packs together. `unlisted` are the files that never reached one."""
    photos = [
        Copy(path=path, event=event, split=split)
        for listed in (pack.catalogue for pack in packs)
        for path, event, split in zip(listed.paths, listed.events, listed.splits, strict=True)
    ]
    copies, grouped = defaultdict(list), defaultdict(list)
    numbers = duplicate_sets(np.concatenate([pack.fingerprints for pack in packs]))
    groups = [group for pack in packs for group in pack.catalogue.groups]
    for photo, number, group in zip(photos, numbers, groups, strict=True):
        copies[number].append(photo)
        if group:
            grouped[group].append(photo)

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
        rejected=[*unlisted, *(photo for pack in packs for photo in pack.catalogue.rejected)],
        duplicates=duplicates,
        leaks=leaks,
        conflicts=conflicts,
        shared_groups=sorted(shared),
        tainted=sorted({photo.path for photo in touched if photo.split == "test"}),
    )


def inspect(data: str, photos: PhotoSettings, split: SplitSettings) -> Audit:
    """Read and split `data` as a run would, keeping nothing, and going on where it would stop."""
    listing = list_photos(data, photos.model_copy(update={"max_unreadable": 1}))
    parts, problems = set_test_apart(listing), list[str]()
    with _noting(problems):
        check_losses(listing.rejected, len(listing.photos), photos)
        check_events(listing.photos)
    with TemporaryDirectory() as scratch:
        packs = []
        for index, (name, part) in enumerate(parts.items()):
            with progress.part(index, len(parts)):
                decoded = decode_all(part.photos, photos.short_side_px)
            listed = catalogue(decoded)
            cutting = split if name == "train" and not problems else None
            with _noting(problems):
                listed = checked_catalogue(
                    part.photos, decoded, photos, cutting, make_test="test" not in parts
                )
            (folder := Path(scratch, name)).mkdir()
            packs.append(Pack.write(folder, listed, decoded.fingerprints))
        if not any(map(len, packs)):
            raise UserError(problems[0])
        found = audit(packs, listing.rejected)
    return found.model_copy(update={"problem": next(iter(problems), None), "notes": listing.notes})


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        problems.append(str(error))
