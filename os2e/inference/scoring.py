"""Score photos with the networks that never trained on them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e import progress
from os2e.arrays import FloatArray, IntArray
from os2e.data.pack import Pack
from os2e.data.shelf import Shelf
from os2e.inference.engine import FEATURES, Engine, joined
from os2e.inference.members import stream_of
from os2e.inference.readings import Reading
from os2e.inference.settings import View


class Sitting(NamedTuple):
    """Some photos, and the members of one stream that are to score them."""

    fold: int
    rows: IntArray
    networks: Mapping[str, Path]


def score(
    engine: Engine,
    pack: Pack,
    sittings: Sequence[Sitting],
    views: Sequence[View],
    *,
    features: bool,
    cached: Mapping[View, Shelf] | None = None,
) -> tuple[Reading, IntArray]:
    """The reading and its rows, a sitting after another. With `features`, the source's too."""
    parts: list[dict[str, FloatArray]] = []
    for index, (_, rows, networks) in enumerate(sittings):
        readouts = {member: engine.member(path) for member, path in networks.items()}
        readouts |= {FEATURES: engine.features} if features else {}
        with progress.part(index, len(sittings)):
            parts += engine.read_pack(pack, rows, views, readouts, cached=cached)
    scores = joined(iter(parts))
    own = {stream_of(next(iter(scores))): scores.pop(FEATURES)} if features else {}
    folds = np.concatenate([np.full(len(rows), fold) for fold, rows, _ in sittings])
    return Reading(scores, own, folds), np.concatenate([rows for _, rows, _ in sittings])
