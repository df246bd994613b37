"""Events' names: which spellings are one event, and which labels are not events at all."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from os2e.data.settings import Split
from os2e.errors import UserError

_SPLIT_NAMES: dict[str, Split] = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_ALIKE = str.maketrans("‘’ʼ‐‑–—", "'''----")
_SEPARATOR = re.compile(r"[;|]|(?<!\d),|,(?!\d)")
"""A comma between digits may belong to a number."""


def split_named(name: str) -> Split | None:
    return _SPLIT_NAMES.get(name.strip().lower())


def event_named(name: str) -> str:
    """Without what cannot be seen: odd spaces, and macOS's two code points for "é"."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())


def likeness(name: str) -> str:
    """The same for `Ice_Rink` and `ice rink`, and for `1` and `1.0`, but not `7` and `007`."""
    plain = unicodedata.normalize("NFKC", event_named(name)).translate(_ALIKE).lower()
    spaced = re.sub(r"(?<=[^\W\d_])[-_](?=[^\W\d_])", " ", plain)
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", spaced)


def respellings(trained: Iterable[str], others: Iterable[str] = ()) -> dict[str, str]:
    """The usual spelling of each name that is only another way to write it.

    Both arguments have a name for each item. The `trained` items' commonest spelling wins, so
    that no test item renames an event; a whole number is spelt without decimals.
    """
    counts, spellings = Counter(trained), defaultdict(list)
    for name in dict.fromkeys([*counts, *others]):
        spellings[likeness(name)].append(name)
    usual: dict[str, str] = {}
    for names in spellings.values():
        best = max(names, key=lambda name: (name in counts, name.isdigit(), counts[name]))
        usual |= {name: best for name in names if name != best}
    return usual


def respelling_notes(usual: Mapping[str, str]) -> list[str]:
    some = ", ".join(f'"{name}" as "{best}"' for name, best in list(usual.items())[:10])
    more = f", and {len(usual) - 10} more" if len(usual) > 10 else ""
    return [f"Labels that differ only in spelling are one event: {some}{more}."] if usual else []


def check_single(cells: Iterable[tuple[str, str]], way_out: str) -> None:
    """Refuse a cell that lists several events. Each of the `cells` is a place and its label.

    "sea,sunset" and "['sea']" are lists. "Rome, Italy" is a name, unless other labels have both
    its parts; "beach party" is one, unless many labels are such chains of other labels.
    """
    first: dict[str, str] = {}
    for where, label in cells:
        first.setdefault(label, where)
    respelt = respellings(first)
    places = {label: where for label, where in first.items() if label not in respelt}
    parts = {label: {likeness(part) for part in _SEPARATOR.split(label)} for label in places}
    uses = Counter(part for each in parts.values() for part in each)
    words = {label: {*map(likeness, re.split("[ ,]+", label))} for label in places}
    alone = {*map(likeness, places)}
    chains = {label for label in places if len(words[label]) > 1 and words[label] <= alone}
    chains_abound = len(chains) > max(1, len(places) / 5)
    for label, where in places.items():
        if (
            re.fullmatch(r"\[(['\"].*['\"]|\d+,[\d, ]+)\]", label)
            or any(label[at.end() : at.end() + 1].strip() for at in _SEPARATOR.finditer(label))
            or (len(parts[label]) > 1 and all(uses[part] > 1 for part in parts[label]))
            or (label in chains and (chains_abound or "," in label))
        ):
            raise UserError(f'{where}: "{label}" is a list of labels, not one event; {way_out}')


def check_not_splits(events: Iterable[str], folder: str) -> None:
    """Refuse class folders such as "train" and "test", or "train2017" and "val2017"."""
    names = sorted(set(events))
    alike: dict[tuple[str, ...], dict[Split, str]] = defaultdict(dict)
    for name in names:
        words = re.findall(r"[^\W\d_]+|\d+", name.lower())
        for word in words:
            if split := split_named(word):
                alike[tuple(other for other in words if other != word)][split] = name
    for found in alike.values():
        if "train" in found and len(found) > 1 and 2 * len(found) >= len(names):
            listed = " and ".join(f'"{name}"' for name in found.values())
            raise UserError(
                f"{folder}: the folders {listed} are splits, not events; lay the files out as "
                "train/EVENT/FILE and test/EVENT/FILE, or give a table with the columns path, "
                "label and split"
            )
