"""The photos worth a look: confident mistakes, and labels that are likely wrong."""

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.evaluation.evidence import Evidence
from os2e.evaluation.report.templates import Shown
from os2e.features.filling import StoredItems

_SHOWN = 18
_SURE = 0.8


def confident_mistakes(evidence: Evidence) -> list[Shown]:
    """The test photos that the shipped model gets wrong, surest first."""
    test, events = evidence.parts[-1], evidence.manifest.events
    return _disagreements(test, evidence.tested.rows, evidence.probabilities, events, 0)


def doubtful_labels(evidence: Evidence) -> list[Shown]:
    """Training photos that the best stream's probe, fitted without them, is sure are misfiled."""
    train = evidence.parts[0].dataset
    rows = train.rows("train", "val")
    files = (folder / "out-of-fold.npy" for folder in evidence.networks.values())
    opinions = [np.load(file) for file in files if file.exists()]
    best = max(opinions, key=lambda scores: (scores.argmax(axis=1) == train.labels()[rows]).sum())
    return _disagreements(evidence.parts[0], rows, best, train.events, _SURE)


def _disagreements(
    part: StoredItems, rows: IntArray, scores: FloatArray, events: list[str], at_least: float
) -> list[Shown]:
    answers, confidence = scores.argmax(axis=1), scores.max(axis=1)
    wrong = np.flatnonzero(
        (answers != part.dataset.labels(events)[rows]) & (confidence >= at_least)
    )
    surest = wrong[np.argsort(-confidence[wrong])][:_SHOWN]
    return [Shown(part, rows[at], events[answers[at]], confidence[at]) for at in surest]
