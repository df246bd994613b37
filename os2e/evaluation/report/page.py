"""Gather what the report shows, and fill in its template."""

from typing import Any, NamedTuple

import numpy as np

from os2e.arrays import FloatArray
from os2e.evaluation import metrics
from os2e.evaluation.evidence import Evidence
from os2e.evaluation.report import charts, gallery
from os2e.evaluation.report.templates import render
from os2e.evaluation.results import Results

_CONCEPTS_SHOWN, _CONCEPTS_PER_EVENT = 30, 4


class Heatmap(NamedTuple):
    """A table of shades, as the template draws it."""

    rows: list[str]
    columns: list[str]
    cells: list[tuple[int, int, float, str]]
    """(row, column, shade from 0 to 1, caption) of the cells that are not blank."""


def render_report(results: Results, evidence: Evidence) -> str:
    """A recogniser's report, as one page of HTML."""
    scores, labels = evidence.probabilities, evidence.truth.labels
    return render(
        "page.html",
        **results._asdict(),
        manifest=evidence.manifest,
        audit=evidence.audit,
        confusion=_confusion(evidence),
        pr_curves={
            evidence.manifest.events[event]: charts.precision_recall_path(
                *metrics.precision_recall(scores[:, event], labels == event)
            )
            for event in evidence.truth.ranked_events
        },
        losses={name: charts.line_chart(curves) for name, curves in results.summary.curves.items()},
        streams={name: _stream(evidence, name) for name in evidence.studies},
        mistakes=gallery.confident_mistakes(evidence),
        doubtful=gallery.doubtful_labels(evidence),
    )


def _confusion(evidence: Evidence) -> Heatmap:
    events = evidence.manifest.events
    counts = metrics.confusion(evidence.probabilities, evidence.truth.labels)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cells = [(r, c, shares[r, c], str(counts[r, c])) for r, c in np.argwhere(counts).tolist()]
    return Heatmap(events, events, cells)


def _stream(evidence: Evidence, name: str) -> dict[str, Any]:
    study, concepts = evidence.studies[name], evidence.concepts(name)
    curve = evidence.baselines.curves[name]

    def strongest(by: FloatArray, values: FloatArray, count: int) -> list[tuple[str, float]]:
        return [(concepts[at], float(values[at])) for at in np.argsort(-by)[:count]]

    first = study.selected[:_CONCEPTS_SHOWN]
    posterior = study.event_given_concept[first]
    visible = np.argwhere(posterior > 0.02).tolist()
    accuracies = {
        "selected": [*zip(curve.sizes, curve.selected, strict=True)],
        "random": [*zip(curve.sizes, curve.random, strict=True)],
        f"all {curve.concepts}": [(size, curve.all) for size in curve.sizes],
    }
    in_percent = {title: [(x, 100 * y) for x, y in line] for title, line in accuracies.items()}
    return {
        # Ranked by their terms of KL(p(o|e) || p(o)): strong in the event, and rare elsewhere.
        "telling": [
            strongest(likelihood * lift, likelihood, _CONCEPTS_PER_EVENT)
            for likelihood, lift in zip(study.concept_given_event, study.lift, strict=True)
        ],
        "commonest": strongest(study.concept_prior, study.concept_prior, _CONCEPTS_SHOWN // 2),
        "selected": Heatmap(
            [concepts[at] for at in first],
            evidence.manifest.events,
            [(r, c, posterior[r, c], f"{100 * posterior[r, c]:.0f}") for r, c in visible],
        ),
        "curve": charts.line_chart(in_percent, log_x=True),
    }
