"""The photos worth a look: confident mistakes, and labels that are likely wrong."""

import base64
from typing import NamedTuple

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.data.decoding import thumbnail
from os2e.data.pack import Pack
from os2e.evaluation.evidence import Evidence

_SHOWN = 18
_SURE = 0.8


class Shown(NamedTuple):
    path: str
    label: str
    answer: str
    probability: float
    jpeg: str
    """A thumbnail in base 64."""


def confident_mistakes(evidence: Evidence) -> list[Shown]:
    events = evidence.manifest.events
    return _disagreements(evidence.test, evidence.test_rows, evidence.probabilities, events, 0)


def doubtful_labels(evidence: Evidence) -> list[Shown]:
    """Training photos that the best stream's probe, fitted without them, is sure are misfiled."""
    pack, rows = evidence.train, evidence.train.rows("train", "val")
    files = (folder / "out-of-fold.npy" for folder in evidence.networks.values())
    opinions = [np.load(file) for file in files if file.exists()]
    best = max(opinions, key=lambda scores: (scores.argmax(axis=1) == pack.labels()[rows]).sum())
    return _disagreements(pack, rows, best, pack.events, _SURE)


def _disagreements(
    pack: Pack, rows: IntArray, scores: FloatArray, events: list[str], at_least: float
) -> list[Shown]:
    answers, confidence = scores.argmax(axis=1), scores.max(axis=1)
    wrong = np.flatnonzero((answers != pack.labels(events)[rows]) & (confidence >= at_least))
    return [
        Shown(
            pack.catalogue.paths[rows[place]],
            pack.catalogue.events[rows[place]],
            events[answers[place]],
            float(confidence[place]),
            _thumbnail(pack, rows[place]),
        )
        for place in wrong[np.argsort(-confidence[wrong])][:_SHOWN]
    ]


def _thumbnail(pack: Pack, row: int) -> str:
    return base64.b64encode(thumbnail(pack.pixels[row], (240, 180), 80)).decode()
