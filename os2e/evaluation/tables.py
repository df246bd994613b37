"""The paper's tables 1, 2 and 3, for the user's own photos."""

from collections.abc import Sequence
from typing import NamedTuple

from os2e.evaluation.evidence import Evidence
from os2e.evaluation.summary import Figures
from os2e.inference.fusion import equal_fusion
from os2e.inference.members import FROZEN_KINDS, kind_of, stream_of
from os2e.inference.settings import FusionSettings
from os2e.inference.weighing import weighed
from os2e.transfer.settings import REGIME_NAMES

_ALL = "all"


class Table(NamedTuple):
    row_titles: tuple[str, ...]
    columns: list[str]
    rows: dict[tuple[str, ...], list[Figures | None]]

    def as_rows(self) -> list[list[object]]:
        """One line a filled cell, under a header."""
        lines: list[list[object]] = [[*self.row_titles, "network", "mean_accuracy", "map"]]
        for titles, cells in self.rows.items():
            filled = ((name, cell) for name, cell in zip(self.columns, cells, strict=True) if cell)
            lines += [[*titles, name, cell.mean_accuracy, cell.map] for name, cell in filled]
        return lines


def responses_table(evidence: Evidence) -> Table:
    """Table 1: linear SVMs on the responses."""
    baselines = evidence.baselines
    cells: list[Figures | None] = [*baselines.streams.values(), baselines.combined]
    return Table(("features",), [*baselines.streams, "combined"], {("responses",): cells})


def views_table(evidence: Evidence, fusion: FusionSettings) -> Table:
    """Table 2: each aspect ratio and size, under the first regime that was trained."""
    views = evidence.manifest.inference.views.all
    regime = _regimes(evidence)[0]

    def choices(values: list[str]) -> list[str]:
        distinct = list(dict.fromkeys(values))
        return [*distinct, _ALL] if len(distinct) > 1 else distinct

    rows: dict[tuple[str, ...], list[Figures | None]] = {}
    for ratio in choices([view.ratio for view in views]):
        for size in choices([str(view.size) for view in views]):
            chosen = [
                place
                for place, view in enumerate(views)
                if ratio in (view.ratio, _ALL) and size in (str(view.size), _ALL)
            ]
            rows[ratio, size] = _row(evidence, [regime], chosen, fusion)
    return Table(("ratio", "size"), _columns(evidence), rows)


def regimes_table(evidence: Evidence, fusion: FusionSettings) -> Table:
    """Table 3: each regime and their fusions, under the members that need no fine-tuning."""
    regimes = _regimes(evidence)
    kinds = {kind_of(member) for member in evidence.test_scores}
    mixes = {kind: [kind] for kind in (*FROZEN_KINDS, *regimes) if kind in kinds}
    if {"knowledge", "data"} < set(regimes):
        mixes["knowledge + data"] = ["knowledge", "data"]
    if len(regimes) > 1:
        mixes["all regimes"] = regimes
    views = list(range(len(evidence.manifest.inference.views.all)))
    rows: dict[tuple[str, ...], list[Figures | None]] = {
        (title,): _row(evidence, mix, views, fusion) for title, mix in mixes.items()
    }
    return Table(("method",), _columns(evidence), rows)


def _regimes(evidence: Evidence) -> list[str]:
    kinds = {kind_of(member) for member in evidence.test_scores}
    return [regime for regime in REGIME_NAMES if regime in kinds]


def _columns(evidence: Evidence) -> list[str]:
    fusions = ["equal fusion", "fitted fusion"] if evidence.val_scores else ["equal fusion"]
    return [*evidence.studies, *fusions]


def _row(
    evidence: Evidence, kinds: Sequence[str], views: list[int], fusion: FusionSettings
) -> list[Figures | None]:
    """Each stream's members of these kinds, averaged; then all streams', fused each way."""
    members = [member for member in evidence.test_scores if kind_of(member) in kinds]
    scores = {member: evidence.test_scores[member][:, views] for member in members}
    by_stream = [[m for m in members if stream_of(m) == stream] for stream in evidence.studies]
    several = sum(map(bool, by_stream)) > 1
    fusions = [equal_fusion(own) if own else None for own in by_stream]
    fusions.append(equal_fusion(members) if several else None)
    if evidence.val_scores:
        held_out = {member: evidence.val_scores[member][:, views] for member in members}
        fusions.append(
            weighed(held_out, evidence.val_labels, fusion.ridge).fusion if several else None
        )
    return [evidence.truth.figures(f.probabilities(scores)) if f else None for f in fusions]
