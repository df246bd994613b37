"""A run's results, as stored in summary.json and shown by the command line and MLflow."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from os2e.data.dataset import Rejected
from os2e.records import Record
from os2e.transfer.history import Curves

Interval = tuple[float, float]


class Figures(Record):
    """The two headline metrics of a classifier, each from 0 to 1."""

    mean_accuracy: float
    map: float


class BaseSummary(Record):
    """What every run reports, whether it trained a recogniser or detectors."""

    format_version: int
    metrics: dict[str, float]
    """The shipped model's metrics, under fixed names."""
    intervals: dict[str, Interval]
    """95% confidence intervals, by metric."""
    rejected: list[Rejected]
    """The files that were left out, and why."""
    notes: list[str]

    def points(self) -> Iterator[tuple[str, int, float]]:
        """The (name, step, value) of each metric to log to MLflow."""
        return ((name, 0, value) for name, value in self.metrics.items())


class Summary(BaseSummary):
    """A recogniser's results on the test photos."""

    format_version: int = 3
    members: dict[str, Figures]
    val_members: dict[str, Figures] = Field(default_factory=dict)
    """The members' metrics on the held-out photos."""
    stopped: list[str] = Field(default_factory=list)
    """The members that failed their trial. Only the validation photos were held out from them."""
    weights: dict[str, float]
    """The members' shares of the fusion."""
    curves: dict[str, Curves]
    photos: dict[str, int]

    def points(self) -> Iterator[tuple[str, int, float]]:
        """The metrics, then each member's accuracy and loss curves."""
        yield from super().points()
        for member, figures in self.members.items():
            yield f"member_accuracy/{member}", 0, figures.mean_accuracy
        for member, curves in self.curves.items():
            for name, curve in curves.items():
                yield from ((f"{name}_loss/{member}", step, loss) for step, loss in curve)


class DetectedEvent(Record):
    """One event's detector. Its metrics are None if the event could not be evaluated."""

    positives: int
    related: int
    """`positives` and `related` count training items."""
    threshold: float
    nist_threshold: float | None = None
    detections: int
    shares: dict[str, float]
    """Each feature's share of the detector, and as "event names" that of the event's name."""
    precision: float | None = None
    recall: float | None = None
    """These two are at `threshold`, and `ndc` at `nist_threshold`."""
    ap: float | None = None
    ndc: float | None = None
    min_ndc: float | None = None
    pmiss: float | None = None


class DetectionSummary(BaseSummary):
    """The results of `os2e detect`, overall and for each event."""

    format_version: int = 2
    pipeline: Literal["detect"] = "detect"
    judged_on: Literal["test", "held-out"]
    events: dict[str, DetectedEvent]
    methods: dict[str, dict[str, float]]
    """The means over the events, by "METHOD/FEATURE" or "METHOD/FUSION"."""
    items: dict[str, int]


def load_summary(path: Path) -> Summary | DetectionSummary:
    """Read a run's summary.json, of either kind."""
    stored = json.loads(path.read_bytes())
    return (DetectionSummary if "pipeline" in stored else Summary).model_validate(stored)
