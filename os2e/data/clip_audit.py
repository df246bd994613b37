"""What `os2e inspect` tells of the items of `os2e detect`."""

import hashlib
from dataclasses import replace
from datetime import timedelta

import numpy as np

from os2e import progress
from os2e.arrays import Pixels
from os2e.data.audit import Audit, audit, noting
from os2e.data.dataset import POSITIVE, RELATED, UNSURE, Dataset, Item
from os2e.data.detection import check_trainable, read_listed, read_ranked
from os2e.data.duplicates import SIDE, fingerprint
from os2e.data.readers.source import Source
from os2e.errors import UserError
from os2e.files import storage
from os2e.media.clips import UnreadableClipError, open_clip
from os2e.parallel import ahead

_SAMPLED = np.array([0.2, 0.5, 0.8])
"""The shares of a clip's length at which it is compared with others."""
_SHORT_SIDE = 64
_SUFFIXES = {POSITIVE: "", RELATED: "/related", UNSURE: "/not sure"}


class ClipAudit(Audit):
    """A class is an item's labels together, such as "parade" or "parade/related"."""

    seconds: dict[str, float]
    """Each readable clip's length, by path."""


def inspect_exemplars(
    data: str,
    test: str | None,
    *,
    background: str | None,
    needs_files: bool,
    max_unreadable: float,
    described: bool,
) -> ClipAudit:
    """Read the items as `read_exemplars` would, keeping nothing, and going on where it stops."""
    source = Source(data, detection=True, needs_files=needs_files)
    listed = read_listed(source, background)
    if not listed.items:
        raise UserError(f"{data}: found nothing labelled; expected class folders or a table")
    parts = listed.parts()
    if test:
        ranked = replace(source, location=storage.absolute(test))
        parts["test"] = read_ranked(ranked, parts["train"].events, background)
    datasets, fingerprints, seconds, problems = [], list[Pixels](), dict[str, float](), list[str]()
    for index, (name, part) in enumerate(parts.items()):
        items, errors = [replace(i, digest=i.location or i.path) for i in part.items], {}
        with progress.part(index, len(parts)):
            for item, found in zip(items, ahead(_read, progress.tracked(items)), strict=True):
                if isinstance(found, str):
                    errors[item.digest] = found
                    continue
                fingerprints.append(found[0])
                seconds |= {item.path: round(found[1], 2)} if found[1] else {}
        readable = part.with_items(items).without(errors)
        with noting(problems):
            readable.check_losses(
                max_unreadable if name == "train" else 1, "items", "max_unreadable"
            )
            if name == "train" and (part.events or not described):
                check_trainable(readable, part.events)
        datasets.append(_with_one_class_each(readable))
    if not fingerprints:
        raise UserError(problems[0])
    outcome = {"problem": next(iter(problems), None), "notes": listed.notes + _lengths(seconds)}
    return ClipAudit(**dict(audit(datasets, np.array(fingerprints))) | outcome, seconds=seconds)


def _read(item: Item) -> tuple[Pixels, float] | str:
    """An item's fingerprint and length, or why it is unreadable. An id matches only itself."""
    if item.location is None:
        noise = hashlib.shake_128(item.path.encode()).digest(SIDE * SIDE * 3)
        return np.frombuffer(noise, np.uint8).reshape(SIDE, SIDE, 3), 0
    try:
        with open_clip(item.location, item.etag) as clip:
            frames = clip.frames(_SAMPLED * clip.seconds, _SHORT_SIDE)
            prints = [fingerprint(frame.pixels) for frame in frames]
            # Each frame fills a third of the rows, so that clips which only start alike differ.
            rows = np.arange(SIDE)
            return np.array(prints)[rows % len(prints), rows], clip.seconds
    except UnreadableClipError as error:
        return str(error)


def _with_one_class_each(dataset: Dataset) -> Dataset:
    def name(item: Item) -> str:
        if item.labels is None:
            return "unlabelled"
        labels = sorted(e + _SUFFIXES[role] for e, role in item.labels.items() if role in _SUFFIXES)
        return " + ".join(labels) or "background"

    return dataset.with_items([replace(i, labels={name(i): POSITIVE}) for i in dataset.items])


def _lengths(seconds: dict[str, float]) -> list[str]:
    if not seconds:
        return []
    lengths = list(seconds.values())
    total, usual, longest = (timedelta(seconds=round(of(lengths))) for of in (sum, np.median, max))
    return [f"{len(seconds)} clips last {total} in all; the median {usual}, the longest {longest}."]
