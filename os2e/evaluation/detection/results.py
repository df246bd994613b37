"""Measure a detector and the baselines, and write the rankings and the tables."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e.data.dataset import POSITIVE, RELATED, ROLE_NAMES, UNSURE
from os2e.data.labels import file_names
from os2e.evaluation.comparison import TEST_SCORES
from os2e.evaluation.detection import nist
from os2e.evaluation.detection.evidence import Evidence
from os2e.evaluation.detection.metrics import Measures
from os2e.evaluation.intervals import interval
from os2e.evaluation.summary import DetectedEvent, DetectionSummary
from os2e.files.spreadsheets import save_csv
from os2e.inference.moment_files import write_moments
from os2e.inference.timelines import shown_moments
from os2e.relevance.fits import Method
from os2e.relevance.regression import MAX_ITEMS


class Level(NamedTuple):
    """The relevance level that a related exemplar was given."""

    event: str
    path: str
    level: int
    row: int


class Results(NamedTuple):
    """All the figures of a detection run."""

    summary: DetectionSummary
    methods: dict[Method, Measures]
    levels: list[Level]
    hours: float
    """That ranking the items took, once they had features."""


def evaluate(evidence: Evidence) -> Results:
    """Measure the detector, each of its features, and the baselines."""
    start, ranked = time.perf_counter(), evidence.ranked
    hours, judged = (time.perf_counter() - start) / 3600, evidence.judged
    methods, figures, intervals = {}, {}, {}
    if judged.judged_events:  # there are none if descriptions rank an archive with no labels
        methods = {method: rankings.mean() for method, rankings in evidence.by_method().items()}
        figures = dict(zip(("map", *Measures._fields[1:]), judged.mean(), strict=True))
        intervals = {"map": interval(judged.map_estimates())}
    if is_trained := bool(evidence.held_out.judged_events):
        figures["val_map"] = evidence.held_out.mean().ap
    parts = {"train": evidence.train} | ({"test": evidence.test} if evidence.test else {})
    rejected = list(dict.fromkeys(r for part in parts.values() for r in part.dataset.rejected))
    leaked = np.isin(ranked.items, evidence.held_out.items).sum() if evidence.test else 0
    leaked *= is_trained
    summary = DetectionSummary(
        metrics={
            **figures,
            "leaked_items": leaked,
            "rejected_items": len(rejected),
        },
        intervals=intervals,
        judged_on="held-out" if judged is evidence.held_out else "test",
        events=dict(zip(evidence.events, _by_event(evidence), strict=True)),
        methods={
            "/".join(method): {"map": mean.ap, "pmiss": mean.pmiss, "min_ndc": mean.min_ndc}
            for method, mean in methods.items()
        },
        items={name: len(part.dataset) for name, part in parts.items()},
        rejected=rejected,
        notes=list(_notes(evidence, int(leaked))),
    )
    return Results(summary, methods, list(_levels(evidence)), hours)


def write_results(results: Results, evidence: Evidence, folder: Path) -> None:
    """Write the summary, rankings, moments, NIST's files and CSV tables into a folder."""
    results.summary.save(folder / "summary.json")
    evidence.judged.save(folder / TEST_SCORES)
    ranked = evidence.ranked
    paths = [item.path for item in (evidence.test or evidence.train).dataset.items]
    nist.write_files(folder / "nist", ranked, paths, results.hours)
    manifest, timed = evidence.bundle.manifest, any(each.moments for each in evidence.timelines)
    titles = ("rank", "path", "score", "detected", "label", *["start", "end"] * timed)
    for event, name in enumerate(file_names(evidence.events)):
        rows = (row[: len(titles)] for row in _ranking(evidence, event, paths))
        save_csv(folder / "rankings" / f"{name}.csv", titles, rows)
    if timed:
        clips = zip(paths, evidence.timelines, strict=True)
        shown = ((path, shown_moments(each, manifest)) for path, each in clips if each.moments)
        write_moments(folder, shown, manifest)

    tables, features = folder / "tables", evidence.features
    for name, single in (("features", True), ("fusions", False)):
        chosen = {m: mean for m, mean in results.methods.items() if (m[1] in features) == single}
        lines = ((*method, mean.ap, mean.pmiss, mean.min_ndc) for method, mean in chosen.items())
        save_csv(tables / f"{name}.csv", ("method", name[:-1], "map", "pmiss", "min_ndc"), lines)
    events = [
        {"event": e, **r.model_dump(exclude={"shares"})} for e, r in results.summary.events.items()
    ]
    save_csv(tables / "events.csv", events[0], (event.values() for event in events))
    save_csv(tables / "related.csv", Level._fields[:3], (level[:3] for level in results.levels))


def _ranking(evidence: Evidence, event: int, paths: list[str]) -> Iterator[tuple[object, ...]]:
    """Each item's rank, path, score, detection and label, and its best moment's start and end."""
    scores, roles = evidence.ranked.scores[:, event], evidence.ranked.roles[:, event].tolist()
    threshold = evidence.bundle.manifest.thresholds[event]
    for rank, row in enumerate(np.argsort(-scores, kind="stable").tolist(), start=1):
        score, moments = float(scores[row]), evidence.timelines and evidence.timelines[row].moments
        best = (moments[event][0]["start"], moments[event][0]["end"]) if moments else (None, None)
        yield rank, paths[row], score, int(score > threshold), ROLE_NAMES[roles[row]], *best


def _by_event(evidence: Evidence) -> Iterator[DetectedEvent]:
    measures, ranked = evidence.judged.measures(), evidence.ranked
    for event, fit_result in enumerate(evidence.fit_results):
        threshold, figures = evidence.bundle.manifest.thresholds[event], {}
        if event in measures:
            scores, positive = evidence.judged.trials(event)
            right = positive[scores > threshold]
            figures = measures[event]._asdict() | {"recall": right.sum() / positive.sum()}
            figures |= {"precision": right.mean()} if len(right) else {}
        yield DetectedEvent(
            positives=(evidence.held_out.roles[:, event] == POSITIVE).sum(),
            related=len(fit_result.levels),
            threshold=threshold,
            nist_threshold=ranked.thresholds[event],
            detections=(ranked.scores[:, event] > threshold).sum(),
            shares=fit_result.shares,
            **figures,
        )


def _levels(evidence: Evidence) -> Iterator[Level]:
    items = evidence.train.dataset.items
    for place, (event, fit_result) in enumerate(
        zip(evidence.events, evidence.fit_results, strict=True)
    ):
        rows = np.flatnonzero(evidence.held_out.roles[:, place] == RELATED).tolist()
        for level, row in sorted(
            zip(fit_result.levels, rows, strict=True), key=lambda pair: -pair[0]
        ):
            yield Level(event, items[row].path, level, row)


def _notes(evidence: Evidence, leaked: int) -> Iterator[str]:
    if not evidence.judged.judged_events:
        yield "No item is labelled with any of the events, so nothing is measured."
        return
    if evidence.judged is evidence.held_out:
        yield (
            "There are no labelled test items, so the figures are of held-out training items. "
            "Those also weighed the features, which flatters them a little."
        )
    if unjudged := len(evidence.events) - len(evidence.judged.judged_events):
        yield f"{unjudged} events lack a positive or negative test item, and are not measured."
    if evidence.test and (unknown := set(evidence.test.dataset.events) - set(evidence.events)):
        some = ", ".join(sorted(unknown)[:10])
        yield f"These test classes were not trained, and count as negatives: {some}."
    if not set(evidence.judged.judged_events) <= set(evidence.held_out.judged_events):
        yield "The baselines read no description, so they rank an event with no positive by chance."
    if leaked:
        yield f"{leaked} of the ranked items are also among the training items."
    if (evidence.held_out.roles != UNSURE).sum(axis=0).max() > MAX_ITEMS:
        yield f"The baselines trained on {MAX_ITEMS} items an event, leaving out negatives first."
