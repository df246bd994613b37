"""Events' names: which spellings are one event, and which labels are not events at all."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED, UNSURE, Dataset, Item
from os2e.data.headers import squeezed
from os2e.data.settings import Split
from os2e.errors import UserError

_SPLIT_NAMES: dict[str, Split] = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_ROLES = {
    "": POSITIVE, "positive": POSITIVE, "related": RELATED, "nearmiss": RELATED,
    "notsure": UNSURE, "unsure": UNSURE, "negative": NEGATIVE, "null": NEGATIVE,
}  # fmt: skip
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_ALIKE = str.maketrans("‘’ʼ‐‑–—", "'''----")
_SEPARATOR = re.compile(r"[;|]|(?<!\d),|,(?!\d)")
"""A comma between digits may belong to a number."""


def split_named(name: str) -> Split | None:
    """The split that a name such as "Validation" means, if any."""
    return _SPLIT_NAMES.get(name.strip().lower())


def role_named(name: str) -> int | None:
    """The role that a word such as "near_miss" names, if any. A blank means positive."""
    return _ROLES.get(squeezed(name))


def event_named(name: str) -> str:
    """Normalise a label: drop invisible characters and odd spaces, and compose accents (NFC)."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())


def likeness(name: str) -> str:
    """A key shared by a label's spellings: `Ice_Rink` and `ice rink`, but not `7` and `007`."""
    plain = unicodedata.normalize("NFKC", event_named(name)).translate(_ALIKE).lower()
    spaced = re.sub(r"(?<=[^\W\d_])[-_](?=[^\W\d_])", " ", plain)
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", spaced)


def respelt(dataset: Dataset, events: Sequence[str] | None = None) -> Dataset:
    """Spell each event one way, and note it: as in `events`, or else as most training items do."""
    named = [(event, item.split) for item in dataset.items for event in item.labels or ()]
    trained = events or [event for event, split in named if split != "test"]
    if not (usual := _respellings(trained, sorted({event for event, _ in named}))):
        return dataset

    def renamed(item: Item) -> Item:
        pairs = ((usual.get(event, event), role) for event, role in (item.labels or {}).items())
        return replace(item, labels=strongest_roles(pairs)) if item.labels else item

    some = ", ".join(f'"{name}" as "{best}"' for name, best in list(usual.items())[:10])
    more = f", and {len(usual) - 10} more" if len(usual) > 10 else ""
    note = f"Labels that differ only in spelling are one event: {some}{more}."
    return dataset.with_items([renamed(item) for item in dataset.items]).with_notes([note])


def strongest_roles(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Labels from (event, role) pairs. An event that occurs twice takes its stronger role."""
    return dict(sorted(pairs, key=lambda pair: pair[1]))


def check_single(cells: Iterable[tuple[str, str]], way_out: str) -> None:
    """Refuse a cell that lists several events. Each of the `cells` is a place and its label.

    "sea,sunset" and "['sea']" are lists. "Rome, Italy" is a name, unless other labels have both
    its parts; "beach party" is one, unless many labels are such chains of other labels.
    """
    first: dict[str, str] = {}
    for where, label in cells:
        first.setdefault(label, where)
    variants = _respellings(first)
    places = {label: where for label, where in first.items() if label not in variants}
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


def file_names(names: Sequence[str]) -> list[str]:
    """Turn names into distinct ones that are safe for any file system, MLflow and KFP."""
    taken: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFC", name).replace("python3", "python-3")
        short = base = re.sub(r"\W+", "-", plain)[:50].strip("-") or "unnamed"
        while short.casefold() in taken:
            short = f"{base}-{len(taken) + 1}" if short == base else f"{short}x"
        taken[short.casefold()] = short
    return list(taken.values())


def _respellings(trained: Iterable[str], others: Iterable[str] = ()) -> dict[str, str]:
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
