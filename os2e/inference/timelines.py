"""Score clips stretch by stretch, and find the moments at which each event happens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.features.filling import Features
from os2e.features.names import MOMENTS
from os2e.features.stretches import means, moments_of, windows
from os2e.inference.detector_bundle import DetectorBundle, DetectorManifest
from os2e.inference.predictor import Moment
from os2e.relevance.pooling import pooled

_MAX_MOMENTS, _BEST_OF_EVEN = 100, 3
_BELOW_THE_PEAK = 1.0
"""In log-odds: moments this near the best one's score are always part of its run."""


class Timeline(NamedTuple):
    """What the detectors make of one item."""

    probabilities: FloatArray
    """(events,)"""
    moments: list[list[Moment]]
    """For each event, best first. Empty for a photo."""
    peaks: list[int]
    """For each event, the row of the item's features that scores best."""


class Stretches(NamedTuple):
    """The stretches to score of some items, one item's after another's."""

    spans: list[IntArray]
    features: dict[str, FloatArray]
    """By name: (stretches, values)."""

    @classmethod
    def of(cls, items: Sequence[Features], names: Sequence[str]) -> "Stretches":
        """An item with no stored moments is one stretch."""
        spans = [
            windows(moments_of(item, 0).shots)
            if MOMENTS in item
            else np.array([[0, max(len(item[name]) for name in names)]])
            for item in items
        ]
        pairs = list(zip(items, spans, strict=True))
        return cls(spans, {n: np.concatenate([means(i[n], s) for i, s in pairs]) for n in names})

    def pooled(self, scores: FloatArray, temperatures: Sequence[float]) -> FloatArray:
        """Scores (stretches, detectors) -> (items, detectors)."""
        owners = np.repeat(np.arange(len(self.spans)), list(map(len, self.spans)))
        return pooled(scores, owners, np.array(temperatures))


def timelines(bundle: DetectorBundle, items: Sequence[Features]) -> list[Timeline]:
    """Score clips and photos, given their features and their times."""
    manifest, names = bundle.manifest, list(bundle.expansions)
    stretches = Stretches.of(items, names)
    scores = bundle.log_odds(stretches.features)
    whole = expit(stretches.pooled(scores, manifest.temperatures))
    by_item = np.split(scores, np.cumsum(list(map(len, stretches.spans)))[:-1])
    found = []
    for item, spans, own, probabilities in zip(items, stretches.spans, by_item, whole, strict=True):
        edges = moments_of(item, len(item[names[0]])).edges
        if not edges[-1]:
            found.append(Timeline(probabilities, [], []))
            continue
        # One moment is less familiar than the means that were trained on, so its stretch decides.
        rows = {name: item[name] for name in names}
        curves = alone = bundle.log_odds(rows, penalised=MOMENTS not in item)
        if MOMENTS in item:
            curves = _in_context(alone, spans, own)
            runs = list(map(_runs, curves.T, alone.T, logit(manifest.thresholds)))
        else:
            best = np.argsort(-curves, axis=0, kind="stable")[:_BEST_OF_EVEN].T
            runs = [[(at, at + 1) for at in each] for each in best.tolist()]
        moments = [
            [_moment(edges, curve, *run) for run in each]
            for curve, each in zip(curves.T, runs, strict=True)
        ]
        found.append(Timeline(probabilities, moments, curves.argmax(axis=0).tolist()))
    return found


def shown_moments(timeline: Timeline, manifest: DetectorManifest) -> dict[str, list[Moment]]:
    """A clip's moments of the events that are detected, the closest, and any with one that is."""
    order, thresholds = np.argsort(-timeline.probabilities).tolist(), manifest.thresholds
    events = [*(e for e in order if timeline.probabilities[e] > thresholds[e]), order[0]]
    if manifest.clips and not manifest.clips.max_moments:
        events += [e for e in order if timeline.moments[e][0]["score"] > thresholds[e]]
    return {manifest.events[event]: timeline.moments[event] for event in events}


def _in_context(own: FloatArray, spans: IntArray, scores: FloatArray) -> FloatArray:
    """Halfway from each moment's own score, which is noisy, to that of its best stretch."""
    context = np.full_like(own, -np.inf)
    for (first, end), score in zip(spans.tolist(), scores, strict=True):
        np.maximum(context[first:end], score, out=context[first:end])
    return (own + context) / 2


def _runs(curve: FloatArray, alone: FloatArray, threshold: float) -> list[tuple[int, int]]:
    """The runs of moments that peak above the threshold, best first; if none does, the best.

    A stretch also lifts the moments beside an event, so a run's ends must score well `alone`.
    """

    def high(scores: FloatArray, usual: float | np.floating) -> BoolArray:
        peak = scores.max()
        return np.asarray(scores > min(threshold, (usual + peak) / 2, peak - _BELOW_THE_PEAK))

    changes = np.flatnonzero(np.diff(np.r_[False, high(curve, np.median(curve)), False]))
    runs, usual = [], np.median(alone)
    for first, end in changes.reshape(-1, 2).tolist():
        kept = first + np.flatnonzero(high(alone[first:end], usual))
        runs.append((int(kept[0]), int(kept[-1]) + 1))
    runs.sort(key=lambda run: -curve[slice(*run)].max())
    return runs[:1] + [run for run in runs[1:_MAX_MOMENTS] if curve[slice(*run)].max() > threshold]


def _moment(edges: FloatArray, curve: FloatArray, first: int, end: int) -> Moment:
    start, stop = edges[[first, end]].round(2).tolist()
    return {"start": start, "end": stop, "score": float(expit(curve[first:end].max()))}
