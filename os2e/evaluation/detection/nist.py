"""The four files of NIST's MED evaluations: write them, and score them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from os2e.data.dataset import POSITIVE, UNSURE
from os2e.data.headers import named_rows, squeezed
from os2e.errors import UserError
from os2e.evaluation.detection.metrics import Measures, measures
from os2e.evaluation.detection.rankings import Rankings
from os2e.files.spreadsheets import save_csv

_TARGETS = {"y": True, "yes": True, "n": False, "no": False}


def write_files(folder: Path, rankings: Rankings, paths: Sequence[str], hours: float) -> None:
    """Write NIST's detection, index and threshold files, and the reference if there are labels.

    A trial is an item and an event. With labels, only the judged trials are in the index.
    """
    events, roles = rankings.events.tolist(), rankings.roles

    def trials(*, every: bool = False) -> Iterator[tuple[str, int, int]]:
        wanted = (roles != UNSURE) | (every or (roles == UNSURE).all())
        return ((f"{paths[i]}.{events[e]}", i, e) for e, i in np.argwhere(wanted.T).tolist())

    scores = ((trial, float(rankings.scores[i, e])) for trial, i, e in trials(every=True))
    save_csv(folder / "detections.csv", ("TrialID", "Score"), scores, quoted=True)
    index = ((trial, events[e], paths[i]) for trial, i, e in trials())
    save_csv(folder / "index.csv", ("TrialID", "EventID", "ClipID"), index, quoted=True)
    limits = zip(events, rankings.thresholds.tolist(), [round(hours, 6)] * len(events), strict=True)
    titles = ("EventID", "DetectionThreshold", "DetectionTPT")
    save_csv(folder / "thresholds.csv", titles, limits, quoted=True)
    if (roles != UNSURE).any():
        targets = ((trial, "y" if roles[i, e] == POSITIVE else "n") for trial, i, e in trials())
        save_csv(folder / "ref.csv", ("TrialID", "Targ"), targets, quoted=True)


def score(*, ref: str, index: str, detections: str, thresholds: str) -> dict[str, Measures]:
    """Evaluate NIST's four files, for each event with a threshold, targets and non-targets."""
    limits = _column(thresholds, "EventID", "DetectionThreshold")
    scores, targets = _column(detections, "TrialID", "Score"), _column(ref, "TrialID", "Targ")
    by_event = defaultdict(list)
    for trial, (where, event) in _column(index, "TrialID", "EventID").items():
        if event not in limits and trial not in scores:
            continue  # a system may attempt only some of the events
        for file, known, key in (
            (ref, targets, trial),
            (detections, scores, trial),
            (thresholds, limits, event),
        ):
            if key not in known:
                raise UserError(f'{file}: has no row for "{key}" ({where})')
        by_event[event].append((_number(*scores[trial]), _is_target(*targets[trial])))
    found = {}
    for event, trials in sorted(by_event.items()):
        values, positive = map(np.array, zip(*trials, strict=True))
        if positive.any() and not positive.all():
            found[event] = measures(values, positive, _number(*limits[event]))
    if not found:
        raise UserError(f"{index}: no event has scores of both a target and a non-target")
    return found


def _column(location: str, key: str, value: str) -> dict[str, tuple[str, str]]:
    """Read a CSV file into {the `key` cell: (the row's location, the `value` cell)}."""
    columns = {name: (squeezed(name), squeezed(name).removesuffix("id")) for name in (key, value)}
    found: dict[str, tuple[str, str]] = {}
    for where, row in named_rows(location, columns, (key, value)):
        if found.setdefault(row[key], (where, row[value]))[1] != row[value]:
            raise UserError(f'{where}: "{row[key]}" occurs again, with another {value}')
    return found


def _number(where: str, text: str) -> float:
    could_be_thousands = re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text)
    with suppress(ValueError):
        if not could_be_thousands and math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise UserError(f'{where}: "{text}" is not a number such as 0.75')


def _is_target(where: str, text: str) -> bool:
    if text.lower() not in _TARGETS:
        raise UserError(f'{where}: Targ is "{text}", not y or n')
    return _TARGETS[text.lower()]
