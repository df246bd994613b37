"""Decode a listing into a pack, leaving out and recording what cannot be read."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e import progress
from os2e.arrays import Pixels
from os2e.data.datasets import check_events, check_losses
from os2e.data.decoding import UnreadablePhotoError, decode, open_photo
from os2e.data.duplicates import SIDE, duplicate_sets, fingerprint
from os2e.data.listing import Listed, Rejected
from os2e.data.pack import PIXELS, Catalogue, Pack
from os2e.data.settings import PhotoSettings, SplitSettings
from os2e.data.shelf import write_shelf
from os2e.data.splits import complete_splits, units_of
from os2e.parallel import ahead


class Decoded(NamedTuple):
    """What reading some photos showed. The first three have an entry for each readable one."""

    readable: list[Listed]
    digests: list[str]
    fingerprints: Pixels
    rejected: list[Rejected]


def ingest(
    photos: Sequence[Listed],
    folder: Path,
    settings: PhotoSettings,
    *,
    split: SplitSettings | None = None,
    make_test: bool = False,
) -> Pack:
    """Write a pack of `photos` into `folder`. With `split`, make the splits that they lack."""
    with write_shelf(folder / PIXELS) as shelf:
        decoded = decode_all(photos, settings.short_side_px, shelf.add)
    listed = checked_catalogue(photos, decoded, settings, split, make_test=make_test)
    return Pack.write(folder, listed, decoded.fingerprints)


def checked_catalogue(
    photos: Sequence[Listed],
    decoded: Decoded,
    settings: PhotoSettings,
    split: SplitSettings | None,
    *,
    make_test: bool,
) -> Catalogue:
    """Refuse photos that cannot be trained on. With `split`, make the splits that they lack."""
    readable, listed = decoded.readable, catalogue(decoded)
    check_losses(decoded.rejected, len(readable), settings)
    if not split:
        return listed
    check_events(photos, decoded.rejected)
    units = units_of(readable, duplicate_sets(decoded.fingerprints), split)
    numbers = np.arange(len(readable))
    for rows in units:
        numbers[rows] = rows[0]
    splits = complete_splits(readable, units, split, make_test=make_test)
    return listed.model_copy(update={"splits": splits, "units": numbers.tolist()})


def catalogue(decoded: Decoded) -> Catalogue:
    """With the splits that the user gave."""
    readable = decoded.readable
    return Catalogue(
        paths=[photo.path for photo in readable],
        digests=decoded.digests,
        events=[photo.event for photo in readable],
        splits=[photo.split or "train" for photo in readable],
        groups=[photo.group for photo in readable],
        rejected=decoded.rejected,
        units=list(range(len(readable))),
    )


def decode_all(
    photos: Sequence[Listed], short_side: int, keep: Callable[[Pixels], None] | None = None
) -> Decoded:
    """`keep` is given each readable photo's pixels, in order."""

    def attempt(photo: Listed) -> tuple[Pixels, Pixels, str] | Rejected:
        try:
            with open_photo(photo.location, photo.etag) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
                pixels = decode(file, short_side)
        except UnreadablePhotoError as error:
            return Rejected(path=photo.path, reason=str(error))
        return pixels, fingerprint(pixels), digest[:32]

    readable, digests, rejected = [], [], []
    # Kept one by one, fingerprints would pin the freed photos around them in the threads' heaps.
    fingerprints = bytearray()
    for photo, outcome in zip(progress.tracked(photos), ahead(attempt, photos), strict=True):
        if isinstance(outcome, Rejected):
            rejected.append(outcome)
            continue
        readable.append(photo)
        fingerprints += outcome[1].tobytes()
        digests.append(outcome[2])
        if keep:
            keep(outcome[0])
    stacked = np.frombuffer(fingerprints, np.uint8).reshape(-1, SIDE, SIDE, 3)
    return Decoded(readable, digests, stacked, rejected)
