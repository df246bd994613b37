"""Exemplars for detection, the items to rank, and the checks that detectors can be trained."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from os2e.data.dataset import NEGATIVE, POSITIVE, Dataset, Item
from os2e.data.labels import likeness, respelt, strongest_roles
from os2e.data.readers import read_dataset
from os2e.data.readers.source import Source
from os2e.errors import UserError
from os2e.files import storage
from os2e.files.digests import UNREADABLE

_BACKGROUNDS = ("background", "negative", "negatives", "null")
_STAND_INS = 32


def read_exemplars(
    data: str,
    test: str | None,
    *,
    background: str | None,
    needs_files: bool,
    max_unreadable: float,
    train: Dataset | None = None,
    described: Sequence[str] = (),
) -> dict[str, Dataset]:
    """Read, digest and check a detection task: "train", and "test" if there is anything to rank.

    What is ranked is `test`, or else the test split of `data`. `background` is a class that shows
    no event, besides those with the usual names. Without `needs_files`, items are only ids. A
    given `train` replaces the training items of `data`. All notes are in the "train" dataset.
    The `described` events need no positive. With any, a `data` that has no labels, or that is
    `test` itself, is only ranked.
    """
    source = Source(data, detection=True, needs_files=needs_files)
    test = test and storage.absolute(test)
    if train is not None and test:
        listed = train
    elif described and test == storage.absolute(data):
        listed = Dataset(items=[])
    else:
        listed = read_listed(source, background)
    if described and not listed.items:
        listed, test = _stand_ins(read_ranked(source, described, background)), test or data
    if not listed.items:
        raise UserError(f"{data}: found nothing labelled; expected class folders or a table")
    if train is None:
        # A clip filed as one event's positive and as another's near miss is one item.
        train = _merged(listed.parts()["train"].digested(), _content_key)
    train.check_losses(max_unreadable, "items", "max_unreadable")
    if train.events or not (described and train.items):
        check_trainable(train, train.events)

    ranked = listed.parts().get("test")
    if test:
        ranked = read_ranked(
            replace(source, location=test), [*train.events, *described], background
        )
        listed, ranked = listed.with_notes(ranked.notes), ranked.model_copy(update={"notes": []})
    parts = {"train": train.with_notes(listed.notes)}
    return parts if ranked is None else parts | {"test": ranked.digested()}


def check_trainable(dataset: Dataset, events: Sequence[str]) -> None:
    """Refuse training items unless each of the `events` has a positive and a negative."""
    if not events:
        raise UserError("the training items have no positive exemplar of any event")
    for event, roles in zip(events, dataset.roles(events).T, strict=True):
        if POSITIVE not in roles:
            raise UserError(f'the event "{event}" has no readable positive exemplar')
        if NEGATIVE not in roles:
            raise UserError(
                f'the event "{event}" has no negatives to learn from; add some items that do '
                'not show it, in a folder or under a label named "background"'
            )


def read_ranked(source: Source, events: Sequence[str], background: str | None) -> Dataset:
    """The items to rank for these events: all, or the test split if there is one."""
    found = read_listed(replace(source, ranked_for=events), background)
    if not found.items:
        raise UserError(f"{source.location}: found nothing to rank")
    items = found.parts().get("test", found).items
    return found.with_items([replace(item, split="test") for item in items])


def _stand_ins(archive: Dataset) -> Dataset:
    """A few of its items as negatives, to show how widely a description's scores vary."""
    some = archive.items[:: math.ceil(len(archive) / _STAND_INS)]
    return Dataset(items=[replace(item, split="train", labels={}) for item in some])


def read_listed(source: Source, background: str | None) -> Dataset:
    """One item for each path and split. The background is no event, and "val" is training."""
    listed = read_dataset(source)
    no_event = {*_BACKGROUNDS, background and likeness(background)}

    def exemplar(item: Item) -> Item:
        labels = item.labels and {
            e: r for e, r in item.labels.items() if likeness(e) not in no_event
        }
        item = replace(item, labels=labels, split="test" if item.split == "test" else "train")
        return item if source.needs_files else replace(item, location=None, etag=None)

    exemplars = listed.with_items([exemplar(item) for item in listed.items])
    return respelt(_merged(exemplars, lambda item: (item.split, item.path)), source.ranked_for)


def _merged(dataset: Dataset, key: Callable[[Item], Hashable]) -> Dataset:
    """Items with the same key become the first of them, with the strongest roles of any."""
    by_key: dict[Hashable, Item] = {}
    for item in dataset.items:
        first = by_key.setdefault(key(item), item)
        if first is not item and item.labels is not None:
            pairs = [*(first.labels or {}).items(), *item.labels.items()]
            by_key[key(item)] = replace(first, labels=strongest_roles(pairs))
    return dataset.with_items(list(by_key.values()))


def _content_key(item: Item) -> str:
    return item.path if item.digest.startswith(UNREADABLE) else item.digest
