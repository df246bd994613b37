"""A run's figures, as the command line and MLflow show them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from os2e.data.listing import Rejected
from os2e.records import Record
from os2e.transfer.history import Curves

Interval = tuple[float, float]


class Figures(Record):
    mean_accuracy: float
    map: float


class Summary(Record):
    format_version: int = 2
    metrics: dict[str, float]
    """The shipped model's, on the test photos, under fixed names."""
    intervals: dict[str, Interval]
    members: dict[str, Figures]
    val_members: dict[str, Figures] = Field(default_factory=dict)
    """On the held-out photos."""
    weights: dict[str, float]
    """The members' shares of the fusion."""
    curves: dict[str, Curves]
    photos: dict[str, int]
    rejected: list[Rejected]
    notes: list[str]

    def points(self) -> Iterator[tuple[str, int, float]]:
        """(name, step, value) of each metric for MLflow."""
        yield from ((name, 0, value) for name, value in self.metrics.items())
        for member, figures in self.members.items():
            yield f"member_accuracy/{member}", 0, figures.mean_accuracy
        for member, curves in self.curves.items():
            for name, curve in curves.items():
                yield from ((f"{name}_loss/{member}", step, loss) for step, loss in curve)


class DetectedEvent(Record):
    positives: int
    related: int
    """Both among the training items."""
    threshold: float
    detections: int
    shares: dict[str, float]
    """Of the features, in the fusion."""
    ap: float | None = None
    ndc: float | None = None
    min_ndc: float | None = None
    pmiss: float | None = None


class DetectionSummary(Record):
    format_version: int = 1
    pipeline: Literal["detect"] = "detect"
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    judged_on: Literal["test", "held-out"]
    events: dict[str, DetectedEvent]
    methods: dict[str, dict[str, float]]
    """The means over the events, by "METHOD/FEATURE" or "METHOD/FUSION"."""
    items: dict[str, int]
    rejected: list[Rejected]
    notes: list[str]

    def points(self) -> Iterator[tuple[str, int, float]]:
        return ((name, 0, value) for name, value in self.metrics.items())


def load_summary(path: Path) -> Summary | DetectionSummary:
    stored = json.loads(path.read_bytes())
    return (DetectionSummary if "pipeline" in stored else Summary).model_validate(stored)
