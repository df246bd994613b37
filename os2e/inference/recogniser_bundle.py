"""What a recogniser adds to a bundle: its members, their fusion, and its shortcuts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field
from safetensors.numpy import save_file

from os2e.arrays import BoolArray, FloatArray
from os2e.files.disk import link
from os2e.inference.bundle import Manifest
from os2e.inference.fusion import Fusion
from os2e.inference.paths import Cascade, Decisions, InferencePath
from os2e.inference.rejection import Rejection
from os2e.inference.settings import InferenceSettings, StreamName
from os2e.records import Record

EVIDENCE = "evidence.safetensors"
"""A stream's `prototypes` (events, features) and `lift` (events, concepts)."""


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


class Shortcuts(Record):
    """The ways in which prediction saves time."""

    int8: list[StreamName] = Field(default_factory=list)
    """The streams that run in 8 bits on a CPU that is good at it."""
    pooled: list[StreamName] = Field(default_factory=list)
    """The streams whose crops are pooled from one feature map a view."""
    early_exit: InferencePath | None = None
    """One view of one stream. None if that is all there is to the model."""
    exit_threshold: float | None = None
    """The probability at which the default path takes the early exit."""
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

    def cascade(self, *, fast: bool = False, exact: bool = False) -> Cascade:
        """What `predict` runs. `exact` fuses every view that it is given."""
        early, threshold = self.shortcuts.early_exit, self.shortcuts.exit_threshold
        fusion = self.fusion.model_copy(update={"views": None}) if exact else self.fusion
        full = InferencePath(fusion=fusion, rejection=self.rejection)
        if fast:
            return Cascade(early or full)
        return Cascade(full) if exact or threshold is None else Cascade(full, early, threshold)

    def declines(self, decisions: Decisions) -> BoolArray:
        """Which photos show none of the events: those out of distribution, and the background's."""
        closest = decisions.probabilities.argmax(axis=1)
        background = [self.events[best] == self.background for best in closest]
        return np.asarray(decisions.out_of_distribution | background)


def add_members(
    folder: Path, networks: Sequence[Path], *, prototypes: FloatArray, lift: FloatArray
) -> None:
    """Put a stream's event networks into its `folder` of a bundle, with its EVIDENCE."""
    for file in networks:
        link(file, folder / file.name)
    evidence = {"prototypes": prototypes.astype(np.float32), "lift": lift.astype(np.float32)}
    save_file(evidence, folder / EVIDENCE)
