"""What a recogniser adds to a bundle: its members, their fusion, and its shortcuts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field
from safetensors.numpy import save_file

from os2e.arrays import BoolArray, FloatArray
from os2e.backbones.views import PAPER_VIEWS
from os2e.files.disk import link
from os2e.inference.bundle import Manifest
from os2e.inference.cues import EventStatistics
from os2e.inference.fusion import Fusion
from os2e.inference.paths import Cascade, Decisions, ExitRule, InferencePath
from os2e.inference.rejection import Rejection
from os2e.inference.settings import InferenceSettings, StreamName
from os2e.records import Record

EVIDENCE = "evidence.safetensors"
"""A stream's `EventStatistics`, and its `lift` (events, concepts)."""


class Trial(Record):
    """How a shortcut did against the path without it, on held-out photos."""

    shortcut: str
    kept: bool
    photos: int
    exact_accuracy: float
    accuracy: float
    same_answers: float
    expected_loss: float
    """The accuracy lost if the exact path's probabilities are right; steadier than the labels."""
    settled: float | None = None
    """The share of the photos that take an early exit."""


class Shortcuts(Record):
    """The ways in which prediction saves time."""

    int8: list[StreamName] = Field(default_factory=list)
    """The streams that run in 8 bits on a CPU that is good at it."""
    pooled: list[StreamName] = Field(default_factory=list)
    """The streams whose crops are pooled from one feature map a view."""
    early_exit: InferencePath | None = None
    """One view of one stream. None if that is all there is to the model."""
    exit_rule: ExitRule | None = None
    """When the default path takes the early exit."""
    trials: list[Trial] = Field(default_factory=list)


class RecogniserManifest(Manifest):
    """The manifest of a model of `os2e run`."""

    kind: Literal["recogniser"] = "recogniser"
    background: str | None
    short_side_px: int
    inference: InferenceSettings
    fusion: Fusion
    rejection: Rejection | None
    shortcuts: Shortcuts

    @property
    def members(self) -> list[str]:
        """Those that any path runs."""
        early = self.shortcuts.early_exit
        return list(self.fusion.weights | (early.fusion.weights if early else {}))

    @property
    def is_exact(self) -> bool:
        """Whether its default path is the paper's already: 54 crops a stream, in float32."""
        sees_all = not self.fusion.views and not any(stream.ratios for stream in self.streams)
        return sees_all and self.inference == InferenceSettings(views=PAPER_VIEWS, exact=True)

    def cascade(self, *, fast: bool = False) -> Cascade:
        """What `predict` runs."""
        early, rule = self.shortcuts.early_exit, self.shortcuts.exit_rule
        full = InferencePath(fusion=self.fusion, rejection=self.rejection)
        if fast:
            return Cascade(early or full)
        return Cascade(full, (early, rule) if early and rule else None)

    def places(self, stream: str, fusion: Fusion) -> list[int]:
        """Which of the inference views a stream runs for a fusion."""
        views, ratios = self.inference.views, {each.name: each.ratios for each in self.streams}
        return [at for at in views.places_of(ratios[stream]) if at in fusion.places(views.all)]

    def declines(self, decisions: Decisions) -> BoolArray:
        """Which photos show none of the events: those out of distribution, and the background's."""
        closest = decisions.probabilities.argmax(axis=1)
        background = [self.events[best] == self.background for best in closest]
        return np.asarray(decisions.out_of_distribution | background)


def add_members(
    folder: Path, networks: Sequence[Path], *, statistics: EventStatistics, lift: FloatArray
) -> None:
    """Put a stream's event networks into its `folder` of a bundle, with its EVIDENCE."""
    for file in networks:
        link(file, folder / file.name)
    save_file(statistics.arrays() | {"lift": lift.astype(np.float32)}, folder / EVIDENCE)
