"""Match the names that a label table gives items to those of their files, or their features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from os2e.errors import UserError


def matches(wanted: Sequence[str], offered: Sequence[str]) -> list[int | None]:
    """For each wanted name, its place among those offered.

    An exact match wins. Failing that, "train/x/HVC007.mp4", "HVC007", "7" and "7.0" are the same
    item, where that leaves no doubt.
    """
    exact = {_clean(name): place for place, name in enumerate(offered)}
    keys, taken = [_key(name) for name in offered], {_clean(name) for name in wanted}
    counts = Counter(keys)
    loose = {
        key: place
        for place, key in enumerate(keys)
        if counts[key] == 1 and _clean(offered[place]) not in taken
    }

    def place_of(name: str) -> int | None:
        near = loose.get(_key(name))
        plausible = near is not None and _folders_agree(name, offered[near])
        return exact.get(_clean(name), near if plausible else None)

    found = list(map(place_of, wanted))
    claimed: dict[int, str] = {}
    for name, place in zip(wanted, found, strict=True):
        if place is not None and claimed.setdefault(place, name) != name:
            raise UserError(
                f'"{offered[place]}" could be "{claimed[place]}" or "{name}"; use full paths as ids'
            )
    return found


def _clean(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().replace("\\", "/").removeprefix("./")


def _folders_agree(*names: str) -> bool:
    """Whether the paths' folders match, from the file upwards, until the shorter path ends."""
    folders = (_clean(name).split("/")[-2::-1] for name in names)
    return all(one == other for one, other in zip(*folders, strict=False))


def _key(name: str) -> str:
    stem = re.sub(r"\.([A-Za-z]\w{1,3}|0)$", "", _clean(name).rpartition("/")[2])
    return re.sub(r"^(?:HVC)?0*(?=\d+$)", "", stem)  # NIST's clip 7 is the file HVC007
