"""The paper's tables 1, 2 and 3, for the user's own photos."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from os2e.arrays import IntArray
from os2e.evaluation.evidence import Evidence
from os2e.evaluation.metrics import sample_by_class
from os2e.evaluation.summary import Figures
from os2e.inference.ensemble_weights import fit_fusion
from os2e.inference.settings import FusionSettings
from os2e.inference.view_scores import ViewScores
from os2e.transfer.members import (
    FROZEN_KINDS,
    PROBE,
    Scores,
    kind_of,
    mean_over_views,
    stream_of,
    views_run,
)
from os2e.transfer.settings import REGIME_NAMES

_ALL = "all"
_MAX_TEST_SCORES, _MAX_FIT_SCORES = 5_000_000, 250_000
"""Caps on photos × events, for a row's metrics and for fitting its fusion."""


class Table(NamedTuple):
    """Metrics by row and column. A row's key has one value for each of `row_titles`."""

    row_titles: tuple[str, ...]
    columns: list[str]
    rows: dict[tuple[str, ...], list[Figures | None]]
    sampled_photos: int | None = None
    """How many test photos the figures are measured on, if not all."""

    def as_rows(self) -> list[list[object]]:
        """The table in long form, for CSV: a header, then one line for each filled cell."""
        lines: list[list[object]] = [[*self.row_titles, "network", "mean_accuracy", "map"]]
        for titles, cells in self.rows.items():
            filled = ((name, cell) for name, cell in zip(self.columns, cells, strict=True) if cell)
            lines += [[*titles, name, cell.mean_accuracy, cell.map] for name, cell in filled]
        return lines


class _Mix(NamedTuple):
    """The kinds of member, and the views, that one row of a table uses."""

    kinds: Sequence[str]
    views: Sequence[int]

    def mean_over_views(self, scores: Scores, photos: IntArray) -> Scores:
        """The scores of these members, with these views averaged: (photos, 1, events)."""
        return {
            member: mean_over_views(values[photos], self.views)[:, None]
            for member, values in scores.items()
            if kind_of(member) in self.kinds and set(views_run(values)) & set(self.views)
        }


def responses_table(evidence: Evidence) -> Table:
    """Table 1: linear SVMs on the responses. It is empty if no stream has concepts."""
    baselines = evidence.baselines
    if baselines.combined is None:
        return Table(("features",), [], {})
    cells: list[Figures | None] = [*baselines.streams.values(), baselines.combined]
    return Table(("features",), [*baselines.streams, "combined"], {("responses",): cells})


def views_table(evidence: Evidence, fusion: FusionSettings) -> Table:
    """Table 2: each aspect ratio and size, under the first regime, or else the probe."""
    views = evidence.manifest.inference.views.all
    regime = [*_regimes(evidence), PROBE][0]

    def choices(values: list[str]) -> list[str]:
        distinct = list(dict.fromkeys(values))
        return [*distinct, _ALL] if len(distinct) > 1 else distinct

    mixes: dict[tuple[str, ...], _Mix] = {}
    for ratio in choices([view.ratio for view in views]):
        for size in choices([str(view.size) for view in views]):
            chosen = [
                place
                for place, view in enumerate(views)
                if ratio in (view.ratio, _ALL) and size in (str(view.size), _ALL)
            ]
            mixes[ratio, size] = _Mix([regime], chosen)
    return _table(evidence, ("ratio", "size"), mixes, fusion)


def regimes_table(evidence: Evidence, fusion: FusionSettings) -> Table:
    """Table 3: the frozen members, then each fine-tuning regime, then the regimes fused."""
    regimes = _regimes(evidence)
    kinds = {kind_of(member) for member in evidence.tested.scores}
    mixes = {kind: [kind] for kind in (*FROZEN_KINDS, *regimes) if kind in kinds}
    if {"knowledge", "data"} < set(regimes):
        mixes["knowledge + data"] = ["knowledge", "data"]
    if len(regimes) > 1:
        mixes["all regimes"] = regimes
    views = range(len(evidence.manifest.inference.views.all))
    return _table(
        evidence, ("method",), {(title,): _Mix(mix, views) for title, mix in mixes.items()}, fusion
    )


def _regimes(evidence: Evidence) -> list[str]:
    kinds = {kind_of(member) for member in evidence.tested.scores}
    return [regime for regime in REGIME_NAMES if regime in kinds]


def _table(
    evidence: Evidence,
    row_titles: tuple[str, ...],
    mixes: Mapping[tuple[str, ...], _Mix],
    fusion: FusionSettings,
) -> Table:
    """A row for each mix: each stream's members averaged, then all streams', fused each way."""
    test_scores, val_scores = evidence.tested.scores, evidence.held_out.scores
    streams = list(dict.fromkeys(map(stream_of, test_scores)))
    events = next(iter(test_scores.values())).shape[-1]
    tested = sample_by_class(evidence.truth.labels, _MAX_TEST_SCORES // events, balanced=False)
    truth = evidence.truth._replace(labels=evidence.truth.labels[tested])

    def row(mix: _Mix) -> list[Figures | None]:
        scores = mix.mean_over_views(test_scores, tested)

        def averaged(members: list[str]) -> Figures:
            return truth.figures(np.mean([scores[m][:, 0] for m in members], axis=0))

        def fitted() -> Figures:
            held_out = ViewScores.merged(evidence.branches, scores)
            labels = evidence.parts[0].dataset.labels()[held_out.rows]
            rows = sample_by_class(labels, _MAX_FIT_SCORES // events, balanced=True)
            fit = fit_fusion(mix.mean_over_views(held_out.scores, rows), labels[rows], fusion.ridge)
            return truth.figures(fit.fusion.probabilities(scores))

        by_stream = [[m for m in scores if stream_of(m) == stream] for stream in streams]
        several = sum(map(bool, by_stream)) > 1
        cells = [averaged(members) if members else None for members in by_stream]
        cells.append(averaged(list(scores)) if several else None)
        return [*cells, fitted() if several else None] if val_scores else cells

    fusions = ["equal fusion", "fitted fusion"] if val_scores else ["equal fusion"]
    rows = {titles: row(mix) for titles, mix in mixes.items()}
    sampled = len(tested) if len(tested) < len(evidence.truth.labels) else None
    return Table(row_titles, [*streams, *fusions], rows, sampled)
