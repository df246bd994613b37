"""Detectors' scores of some items, with the items' labels where they are known."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.data.dataset import POSITIVE, UNSURE
from os2e.evaluation import intervals
from os2e.evaluation.comparison import Change, Difference, Key, StoredScores, rows_by_key
from os2e.evaluation.detection.metrics import Measures, measures


@dataclass(frozen=True)
class Rankings(StoredScores):
    """Each event's scores, labels and decision threshold, on one set of items."""

    items: NDArray[np.str_]
    """Each item's content digest, or its id: (items,)."""
    events: NDArray[np.str_]
    scores: FloatArray
    """(items, events)"""
    roles: IntArray
    """A related item counts as a negative, and an unsure one not at all: (items, events)."""
    thresholds: FloatArray
    """NIST's, at which NDC is measured: (events,)."""

    @property
    def judged_events(self) -> list[int]:
        """The events that can be evaluated: those with both a positive and a negative item."""
        positive = self.roles == POSITIVE
        both = positive.any(axis=0) & (~positive & (self.roles != UNSURE)).any(axis=0)
        return np.flatnonzero(both).tolist()

    def trials(self, event: int) -> tuple[FloatArray, BoolArray]:
        """One event's scores of the items that are labelled for it, and which are positive."""
        judged = self.roles[:, event] != UNSURE
        return self.scores[judged, event], self.roles[judged, event] == POSITIVE

    def measures(self) -> dict[int, Measures]:
        """The metrics of each of `judged_events`, by its index."""
        return {e: measures(*self.trials(e), self.thresholds[e]) for e in self.judged_events}

    def mean(self) -> Measures:
        """The metrics averaged over `judged_events`."""
        return Measures(*np.mean(list(self.measures().values()), axis=0).tolist())

    def map_estimates(self) -> list[intervals.Estimate]:
        """The estimates of the mAP from which its confidence interval is computed."""
        events = self.judged_events
        positive, judged = (self.roles == POSITIVE)[:, events], (self.roles != UNSURE)[:, events]
        scores = [self.scores[:, event] for event in events]
        return intervals.map_estimates(scores, positive, judged & ~positive)

    def _of(self, events: list[str], keys: list[Key]) -> "Rankings":
        rows, columns = self._rows(events), [self.events.tolist().index(e) for e in events]
        cells = np.ix_([rows[key] for key in keys], columns)
        scores, roles, limits = self.scores[cells], self.roles[cells], self.thresholds[columns]
        return replace(self, scores=scores, roles=roles, thresholds=limits)

    def _rows(self, events: list[str]) -> dict[Key, int]:
        """Each item's row, keyed by its identity and its labels for these events."""
        truth = self.roles[:, [self.events.tolist().index(event) for event in events]]
        return rows_by_key(zip(self.items.tolist(), map(bytes, truth), strict=True))


def difference(first: Rankings, second: Rankings) -> Difference:
    """The second run's mAP minus the first's, on the items and events that they share."""
    events = np.intersect1d(first.events, second.events).tolist()
    ours, theirs = first._rows(events), second._rows(events)
    shared = [key for key in ours if key in theirs]
    changes = {}
    if shared and events and (before := first._of(events, shared)).judged_events:
        after = second._of(events, shared)
        changes["map"] = Change(
            value=after.mean().ap - before.mean().ap,
            interval=intervals.paired_interval(before.map_estimates(), after.map_estimates()),
        )
    same = len(ours) == len(theirs) == len(shared) and np.array_equal(first.events, second.events)
    return Difference(same_test_set=same, shared_photos=len(shared), changes=changes)
