"""Score photos with the networks that never trained on them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e import progress
from os2e.arrays import IntArray
from os2e.backbones.engine import FEATURES, Engine
from os2e.backbones.views import View
from os2e.features.stored_photos import StoredPhotos
from os2e.inference.view_scores import ViewScores


class FoldBatch(NamedTuple):
    """The photos of one fold, and the members of one stream that are to score them."""

    fold: int
    rows: IntArray
    networks: Mapping[str, Path]


def score(
    engine: Engine, photos: StoredPhotos, batches: Sequence[FoldBatch], views: Sequence[View]
) -> ViewScores:
    """The members' scores and, where the source's own top is run anyway, its features."""
    parts = []
    for index, (fold, rows, networks) in enumerate(batches):
        readouts = {member: engine.member(path) for member, path in networks.items()}
        frozen = any(readout.top is engine.top for readout in readouts.values())
        readouts |= {FEATURES: engine.features} if frozen else {}
        with progress.part(index, len(batches)):
            scores = photos.read_views(engine, rows, views, readouts)
        features = {photos.stream: scores.pop(FEATURES)} if frozen else {}
        parts.append(ViewScores(scores, features, np.full(len(rows), fold), rows))
    return ViewScores.concatenated(parts)
