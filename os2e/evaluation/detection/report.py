"""Gather what a detector's report shows, and fill in its template."""

import base64
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from os2e.arrays import FloatArray
from os2e.data.dataset import RELATED, ROLE_NAMES
from os2e.evaluation.detection.evidence import Evidence
from os2e.evaluation.detection.metrics import det_curve
from os2e.evaluation.detection.results import Results
from os2e.evaluation.report import charts
from os2e.evaluation.report.templates import render
from os2e.features.filling import StoredItems
from os2e.features.names import FRAMES
from os2e.inference.moment_files import clock
from os2e.relevance.baselines import FUSIONS, LEARNERS, METHODS
from os2e.relevance.fits import OURS, PAPER

_SHOWN = 12
_LABELS = {role: f", a {name}" for role, name in ROLE_NAMES.items() if name} | {
    RELATED: ", related"
}
_PFA_TICKS, _PMISS_TICKS = (0.001, 0.01, 0.05, 0.2, 0.5, 0.8), (0.01, 0.05, 0.2, 0.5, 0.8, 0.95)


class Still(NamedTuple):
    """One picture of a gallery: an item's thumbnail, or the frame of its best moment."""

    path: str
    jpeg: str | None
    """In base 64."""
    caption: str
    when: str = ""


def render_report(results: Results, evidence: Evidence) -> str:
    """A detector's report, as one page of HTML."""
    rounds = (len(each.objectives) for each in evidence.fit_results)
    return render(
        "detection.html",
        summary=results.summary,
        manifest=evidence.bundle.manifest,
        methods=results.methods,
        ours=OURS,
        paper=PAPER,
        timed=any(each.moments for each in evidence.timelines),
        baselines=METHODS if results.levels else list(LEARNERS),
        features=evidence.features,
        fusions=FUSIONS if len(evidence.features) > 1 else (),
        curves={evidence.events[e]: _det_chart(evidence, e) for e in evidence.judged.judged_events},
        best={event: _best(evidence, place) for place, event in enumerate(evidence.events)},
        related={event: _related(results, evidence, event) for event in evidence.events},
        rounds=dict(zip(evidence.events, rounds, strict=True)),
    )


def _det_chart(evidence: Evidence, event: int) -> charts.LineChart:
    """On normal-deviate axes. What lies beyond them is drawn on their edge."""

    def along(shares: FloatArray, ticks: tuple[float, ...], length: int) -> FloatArray:
        return np.asarray(
            np.interp(ndtri(shares), ndtri([ticks[0], ticks[-1]]), [0, length])
        ).round()

    def points(pfa: FloatArray, pmiss: FloatArray) -> str:
        down = charts.HEIGHT - along(pmiss, _PMISS_TICKS, charts.HEIGHT)
        corners = zip(along(pfa, _PFA_TICKS, charts.WIDTH), down, strict=True)
        return " ".join(f"{x:g},{y:g}" for x, y in dict.fromkeys(corners))

    pfa = np.geomspace(_PFA_TICKS[0], _PMISS_TICKS[-1] / 12.5, 20)
    across = along(np.array(_PFA_TICKS), _PFA_TICKS, charts.WIDTH)
    down = charts.HEIGHT - along(np.array(_PMISS_TICKS), _PMISS_TICKS, charts.HEIGHT)
    return charts.LineChart(
        {
            "detector": points(*det_curve(*evidence.judged.trials(event))),
            "12.5 : 1": points(pfa, 12.5 * pfa),
        },
        [(x, f"{100 * tick:g}") for x, tick in zip(across, _PFA_TICKS, strict=True)],
        [(y, f"{100 * tick:g}") for y, tick in zip(down, _PMISS_TICKS, strict=True)],
    )


def _best(evidence: Evidence, event: int) -> list[Still]:
    scores, roles = evidence.ranked.scores[:, event], evidence.ranked.roles[:, event]
    part, shown = evidence.test or evidence.train, []
    for row in np.argsort(-scores, kind="stable")[:_SHOWN].tolist():
        still = _still(part, row, f"{scores[row]:.1%}" + _LABELS.get(roles[row], ""))
        if evidence.timelines and (timeline := evidence.timelines[row]).moments:
            best = timeline.moments[event][0]
            still = still._replace(when=f"{_time(best['start'])} to {_time(best['end'])}")
            if FRAMES in part.features:
                (frames,) = part.features.read(FRAMES, [part.dataset.items[row].digest])
                jpeg = frames[timeline.peaks[event]].tobytes().rstrip(b"\0")
                still = still._replace(jpeg=base64.b64encode(jpeg).decode())
        shown.append(still)
    return shown


def _related(results: Results, evidence: Evidence, event: str) -> list[Still]:
    own = [level for level in results.levels if level.event == event]
    return [_still(evidence.train, each.row, f"level {each.level}") for each in own[:_SHOWN]]


def _still(part: StoredItems, row: int, caption: str) -> Still:
    return Still(part.dataset.items[row].path, part.thumbnail(row), caption)


def _time(seconds: float) -> str:
    return clock(seconds).removeprefix("00:")[:-2]
