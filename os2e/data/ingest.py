"""Decode a listing into a pack, leaving out and recording what cannot be read."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from os2e import progress
from os2e.arrays import Pixels
from os2e.data.datasets import check_events, check_losses
from os2e.data.decoding import UnreadablePhotoError, decode, open_photo
from os2e.data.duplicates import SIDE, duplicate_sets, fingerprint
from os2e.data.listing import Listed, Rejected
from os2e.data.pack import PIXELS, Catalogue, Pack
from os2e.data.settings import PhotoSettings, Split, SplitSettings
from os2e.data.shelf import write_shelf
from os2e.data.splits import complete_splits, units_of
from os2e.parallel import ahead


def ingest(
    photos: Sequence[Listed],
    folder: Path,
    settings: PhotoSettings,
    *,
    split: SplitSettings | None = None,
    make_test: bool = False,
    keep_pixels: bool = True,
) -> Pack:
    """Write a pack of `photos` into `folder`. With `split`, make the splits that they lack."""
    with ExitStack() as stack:
        keep = stack.enter_context(write_shelf(folder / PIXELS)).add if keep_pixels else None
        readable, digests, fingerprints, rejected = _decode_all(
            photos, settings.short_side_px, keep
        )
    check_losses(rejected, len(readable), settings)
    splits: list[Split] = [photo.split or "train" for photo in readable]
    numbers = np.arange(len(readable))
    if split:
        check_events(readable, photos)
        units = units_of(readable, duplicate_sets(fingerprints), split)
        splits = complete_splits(readable, units, split, make_test=make_test)
        for rows in units:
            numbers[rows] = rows[0]
    catalogue = Catalogue(
        paths=[photo.path for photo in readable],
        digests=digests,
        events=[photo.event for photo in readable],
        splits=splits,
        groups=[photo.group for photo in readable],
        rejected=rejected,
        units=numbers.tolist(),
    )
    return Pack.write(folder, catalogue, fingerprints)


def _decode_all(
    photos: Sequence[Listed], short_side: int, keep: Callable[[Pixels], None] | None
) -> tuple[list[Listed], list[str], Pixels, list[Rejected]]:
    def attempt(photo: Listed) -> tuple[Pixels, Pixels, str] | Rejected:
        try:
            with open_photo(photo.location, photo.etag) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[arg-type]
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
    return readable, digests, stacked, rejected
