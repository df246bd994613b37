"""Measure the shipped model and its members, and write the figures down."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e.data.dataset import Rejected
from os2e.evaluation import metrics, tables
from os2e.evaluation.comparison import TEST_SCORES
from os2e.evaluation.evidence import Evidence
from os2e.evaluation.intervals import intervals
from os2e.evaluation.summary import Summary
from os2e.files.spreadsheets import save_csv
from os2e.inference.settings import FusionSettings
from os2e.transfer.members import FROZEN_KINDS, kind_of, mean_over_views, stream_of


class EventResult(NamedTuple):
    """How one event's test photos fared."""

    event: str
    photos: int
    accuracy: float | None
    precision: float | None
    average_precision: float | None
    mistaken_for: str | None


class Results(NamedTuple):
    """All the figures of a run."""

    summary: Summary
    events: list[EventResult]
    tables: dict[str, tables.Table]


def evaluate(evidence: Evidence, fusion: FusionSettings) -> Results:
    """Measure the shipped model, its members, and the paper's tables."""
    weights, rejected = evidence.manifest.fusion.weights, _rejected(evidence)
    labels = evidence.parts[0].dataset.labels()
    summary = Summary(
        metrics={**_headline(evidence), "rejected_photos": len(rejected)},
        intervals=intervals(evidence.probabilities, evidence.truth),
        members={
            member: evidence.truth.figures(mean_over_views(scores))
            for member, scores in evidence.tested.scores.items()
        },
        val_members={
            member: evidence.truth._replace(labels=labels[each.rows]).figures(
                mean_over_views(scores)
            )
            for each in evidence.branches
            for member, scores in each.scores.items()
        },
        stopped=evidence.stopped,
        weights={member: weight / sum(weights.values()) for member, weight in weights.items()},
        curves={member: history.curves for member, history in evidence.histories.items()},
        photos={split: sum(counts.values()) for split, counts in evidence.audit.counts.items()},
        rejected=rejected,
        notes=list(_notes(evidence)),
    )
    paper_tables = {
        "responses": tables.responses_table(evidence),
        "views": tables.views_table(evidence, fusion),
        "regimes": tables.regimes_table(evidence, fusion),
    }
    return Results(summary, list(_by_event(evidence)), paper_tables)


def write_results(results: Results, evidence: Evidence, folder: Path) -> None:
    """Write the summary, the test scores and the CSV tables into a folder."""
    results.summary.save(folder / "summary.json")
    evidence.answers.save(folder / TEST_SCORES)
    events, probabilities, labels = (
        evidence.manifest.events,
        evidence.probabilities,
        evidence.truth.labels,
    )
    counts = metrics.confusion(probabilities, labels).tolist()
    photos = zip((item.path for item in evidence.test_items), labels, probabilities, strict=True)
    sheets: dict[str, Sequence[Sequence[object]]] = {
        **{name: table.as_rows() for name, table in results.tables.items()},
        "events": [EventResult._fields, *results.events],
        "confusion": [
            ["true event", *events],
            *([e, *row] for e, row in zip(events, counts, strict=True)),
        ],
        "predictions": [
            ["path", "true event", *events],
            *([path, events[label], *scores.round(6).tolist()] for path, label, scores in photos),
        ],
    }
    for name, rows in sheets.items():
        save_csv(folder / "tables" / f"{name}.csv", rows[0], rows[1:])


def _headline(evidence: Evidence) -> dict[str, float]:
    scores, truth = evidence.probabilities, evidence.truth
    labels = truth.labels
    chalearn = [
        metrics.chalearn_average_precision(scores[:, e], labels == e) for e in truth.ranked_events
    ]
    known, is_right = np.isin(labels, truth.ranked_events), scores.argmax(axis=1) == labels
    outcomes = {
        "right_share": is_right & ~evidence.declined,
        "wrong_share": ~is_right & ~evidence.declined,
        "declined_share": evidence.declined,
    }
    found = {
        **truth.figures(scores).model_dump(),
        "map_chalearn": float(np.mean(chalearn)),
        "top1_accuracy": metrics.top_k_accuracy(scores, labels, 1),
        "top5_accuracy": metrics.top_k_accuracy(scores, labels, 5),
        "calibration_error": metrics.calibration_error(scores, labels),
        **{name: float(each[known].mean()) for name, each in outcomes.items()},
    }
    other_paths = {
        "fast": evidence.shipped["fast"].shown,
        "without_shortcuts": evidence.manifest.fusion.probabilities(evidence.tested.scores),
    }
    for path, probabilities in other_paths.items():
        found |= {f"{name}_{path}": value for name, value in truth.figures(probabilities)}
    if kept := [trial for trial in evidence.manifest.shortcuts.trials if trial.kept]:
        found["val_mean_accuracy"] = kept[-1].accuracy  # each is tried on top of those before
    elif len(evidence.val_labels):
        held_out = evidence.manifest.fusion.logits(evidence.held_out.scores)
        found["val_mean_accuracy"] = metrics.mean_accuracy(held_out, evidence.val_labels)
    tainted = set(evidence.audit.tainted)
    clean = np.array([item.path not in tainted for item in evidence.test_items])
    if clean.any():
        without = truth._replace(labels=labels[clean]).figures(scores[clean])
        found |= {f"{name}_without_leaks": value for name, value in without.model_dump().items()}
    return found | {"leaked_photos": len(tainted)}


def _by_event(evidence: Evidence) -> Iterator[EventResult]:
    scores, truth, events = evidence.probabilities, evidence.truth, evidence.manifest.events
    counts, ranked = metrics.confusion(scores, truth.labels), set(truth.ranked_events)
    for event, name in enumerate(events):
        photos, answers, right = counts[event].sum(), counts[:, event].sum(), counts[event, event]
        wrong = np.where(np.arange(len(events)) == event, 0, counts[event])
        positive = truth.labels == event
        yield EventResult(
            name,
            int(photos),
            float(right / photos) if photos else None,
            float(right / answers) if answers else None,
            metrics.average_precision(scores[:, event], positive) if event in ranked else None,
            events[wrong.argmax()] if wrong.any() else None,
        )


def _rejected(evidence: Evidence) -> list[Rejected]:
    return evidence.audit.rejected + [
        Rejected(path=photo.path, reason=f"auxiliary photo of {stream}: {photo.reason}")
        for stream, dataset in evidence.auxiliary.items()
        for photo in dataset.rejected
    ]


def _notes(evidence: Evidence) -> Iterator[str]:
    for member, history in evidence.histories.items():
        if kind_of(member) == "data":
            stream = stream_of(member)
            yield (
                f"The data regime of {stream} trained on auxiliary photos of "
                f"{history.auxiliary_concepts} concepts; {len(evidence.studies[stream].selected)} "
                "were selected."
            )
    if stopped := evidence.stopped:
        which = "Fine-tuning" if len(stopped) == len(evidence.histories) else ", ".join(stopped)
        yield f"{which} stopped after one fit, as that added nothing to the frozen probe."
    if all(kind_of(member) in FROZEN_KINDS for member in evidence.manifest.members):
        yield "The model is frozen: it ships no fine-tuned network."
    if trials := evidence.manifest.shortcuts.trials:
        kept, refused = (
            ", ".join(t.shortcut for t in trials if t.kept == k) for k in (True, False)
        )
        left_out = f" Left out: {refused}." if refused else ""
        yield f"Shortcuts that held on the held-out photos: {kept or 'none'}.{left_out}"
    if untested := len(evidence.manifest.events) - len(np.unique(evidence.truth.labels)):
        yield f"{untested} classes have no test photos, and are not in the metrics."
    if not evidence.held_out.scores:
        yield 'Without validation photos there is no calibration, and no "none of these".'
