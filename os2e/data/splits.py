"""Make the splits that the data lacks: seeded, stratified, and without leaks."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from os2e.arrays import IntArray, Pixels
from os2e.data.dataset import Dataset, Item
from os2e.data.duplicates import connected, duplicate_sets
from os2e.data.settings import Split, SplitSettings
from os2e.errors import UserError

_NO_ALBUMS = "set split.albums=false"


def with_splits(
    dataset: Dataset, fingerprints: Pixels | None, settings: SplitSettings, *, make_test: bool
) -> Dataset:
    """Give every photo a split and a unit, cutting missing splits from the training photos.

    Duplicates are found by `fingerprints`, (photos, SIDE, SIDE, 3), and not looked for without.
    """
    photos = dataset.items
    copies = np.arange(len(photos)) if fingerprints is None else duplicate_sets(fingerprints)
    units = _units(photos, copies, settings)
    splits = _complete_splits(photos, units, settings, make_test=make_test)
    unit_of = {row: unit[0] for unit in units for row in unit}
    return dataset.with_items(
        [replace(photo, split=splits[row], unit=unit_of[row]) for row, photo in enumerate(photos)]
    )


def _complete_splits(
    photos: Sequence[Item], units: list[list[int]], settings: SplitSettings, *, make_test: bool
) -> list[Split]:
    """Each photo's split: the user's where given, with a missing one cut from the training photos.

    The rows of each of the `units` stay on one side.
    """
    splits: list[Split] = [photo.split or "train" for photo in photos]
    shares: dict[Split, float] = {"test": settings.test} if make_test else {}
    if settings.val and "val" not in splits:
        shares["val"] = settings.val
    for index, (split, share) in enumerate(shares.items()):
        free = [unit for unit in units if all(splits[row] == "train" for row in unit)]
        for row in _hold_out(photos, free, share, keep=len(shares) - index):
            splits[row] = split
        held = {photo.event for photo, at in zip(photos, splits, strict=True) if at == split}
        # Tuning can do without a class whose photos all belong together; testing cannot.
        excused = split == "val" and len(held) > 1
        sizes = Counter(photos[row].event for unit in free for row in unit)
        if lacking := {
            e for e, size in sizes.items() if e not in held and not (excused and size > 1)
        }:
            raise UserError(_too_small(photos, units, min(lacking), len(shares) + 1, settings))
    return splits


def _units(photos: Sequence[Item], copies: IntArray, settings: SplitSettings) -> list[list[int]]:
    """The sets of rows that must stay together, in a seeded order: albums, groups and duplicates.

    `copies` (photos,) numbers the sets of duplicates.
    """
    first_with: dict[tuple[str, object], int] = {}
    ties = []
    for row, photo in enumerate(photos):
        album = photo.album if settings.albums else None
        for bond in (("copy", copies[row]), ("album", album), ("group", photo.group)):
            if bond[1] is not None:
                ties.append((first_with.setdefault(bond, row), row))
    units = defaultdict(list)
    for row, unit in enumerate(connected(len(photos), np.array(ties))):
        units[unit].append(row)

    # Ordering by a hash, not by a shuffle, moves few photos when one is added.
    def place(unit: list[int]) -> bytes:
        return hashlib.sha256(f"{settings.seed} {photos[unit[0]].path}".encode()).digest()

    return sorted(units.values(), key=place)


def _hold_out(
    photos: Sequence[Item], units: list[list[int]], share: float, *, keep: int
) -> list[int]:
    """Rows of whole units, about `share` of each class, leaving each class `keep` units."""
    contents = [Counter(photos[row].event for row in unit) for unit in units]
    sizes = Counter(photos[row].event for unit in units for row in unit)
    wanted = {event: max(1.0, share * size) for event, size in sizes.items()}
    units_left = Counter(event for content in contents for event in content)
    held: Counter[str] = Counter()
    taken: set[int] = set()

    def take(index: int) -> None:
        if all(units_left[event] > keep for event in contents[index]):
            taken.add(index)
            held.update(contents[index])
            units_left.subtract(contents[index].keys())

    for index, content in enumerate(contents):
        gaps = [(wanted[event] - held[event], count) for event, count in content.items()]
        if sum(abs(gap - count) - abs(gap) for gap, count in gaps) < 0:
            take(index)
    # A class whose every unit overshoots its share gives its smallest.
    for index in sorted(range(len(units)), key=lambda index: len(units[index])):
        if not all(held[event] for event in contents[index]):
            take(index)
    return [row for index in taken for row in units[index]]


def _too_small(
    photos: Sequence[Item],
    units: list[list[int]],
    event: str,
    parts: int,
    settings: SplitSettings,
) -> str:
    size = sum(photo.event == event for photo in photos)
    apart = sum(any(photos[row].event == event for row in unit) for unit in units)
    problem = f'the class "{event}" is too small to split {parts} ways: it has {size} photo(s)'
    if apart == size:
        return f"{problem}; add photos or remove the class"
    albums = settings.albums and any(photo.album for photo in photos if photo.event == event)
    return (
        f"{problem} in {apart} album(s), group(s) or set(s) of duplicates, which stay together; "
        f"add other photos, give your own split, or {_NO_ALBUMS if albums else 'remove the class'}"
    )
