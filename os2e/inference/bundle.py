"""The bundle: a folder of JSON and safetensors that holds all that prediction needs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import Field
from safetensors.numpy import save_file

from os2e.arrays import BoolArray, FloatArray
from os2e.disk import link
from os2e.errors import UserError
from os2e.inference.fusion import Fusion
from os2e.inference.rejection import Rejection
from os2e.inference.routes import Cascade, Route, Verdicts
from os2e.inference.settings import InferenceSettings, StreamName
from os2e.networks.card import CARD, WEIGHTS, SourceCard
from os2e.networks.settings import TrainedBlocks
from os2e.records import Record, read_versioned

FORMAT_VERSION = 2
MANIFEST = "bundle.json"
EVIDENCE = "evidence.safetensors"
"""A stream's `prototypes` (events, features) and `lift` (events, concepts)."""
RANGES = "int8.safetensors"
"""The calibration of a stream that runs in 8 bits."""


class BundledStream(Record):
    name: StreamName
    origin: str
    licence: str
    trained_blocks: TrainedBlocks


class Trial(Record):
    """How a shortcut did against the exact path, on held-out photos."""

    shortcut: str
    kept: bool
    photos: int
    exact_accuracy: float
    accuracy: float
    same_answers: float
    expected_loss: float
    """The accuracy lost if the exact path's probabilities are right; steadier than the labels."""


class Shortcuts(Record):
    int8: list[StreamName] = Field(default_factory=list)
    """The streams that run in 8 bits on a CPU that is good at it."""
    pooled: list[StreamName] = Field(default_factory=list)
    """The streams whose crops are pooled from one feature map a view."""
    glance: Route | None = None
    """One view of one stream. None if that is all there is to the model."""
    sure: float | None = None
    """The probability at which the default path stops after the glance."""
    trials: list[Trial] = Field(default_factory=list)


class Manifest(Record):
    """Format 1 has no `shortcuts`, fuses all its views, and pools crops unless it is exact."""

    format_version: int = FORMAT_VERSION
    events: list[str]
    background: str | None
    short_side_px: int
    inference: InferenceSettings
    streams: list[BundledStream]
    fusion: Fusion
    rejection: Rejection | None
    shortcuts: Shortcuts = Shortcuts()

    @property
    def full(self) -> Route:
        return Route(fusion=self.fusion, rejection=self.rejection)

    def pools(self, stream: str) -> bool:
        if self.format_version == 1:
            return not self.inference.exact
        return stream in self.shortcuts.pooled

    def cascade(self, *, fast: bool = False, exact: bool = False) -> Cascade:
        """What `predict` runs. `exact` fuses every view that it is given."""
        glance, sure = self.shortcuts.glance, self.shortcuts.sure
        if exact:
            fusion = self.fusion.model_copy(update={"views": None})
            return Cascade(Route(fusion=fusion, rejection=self.rejection))
        if fast:
            return Cascade(glance or self.full)
        return Cascade(self.full) if sure is None else Cascade(self.full, glance, sure)

    def declines(self, verdicts: Verdicts) -> BoolArray:
        """Which photos show none of the events: the unfamiliar ones, and the background's."""
        closest = verdicts.probabilities.argmax(axis=1)
        background = [self.events[best] == self.background for best in closest]
        return np.asarray(verdicts.unfamiliar | background)


def write_stream(
    folder: Path,
    *,
    source: Path,
    networks: Sequence[Path],
    prototypes: FloatArray,
    lift: FloatArray,
    ranges: dict[str, FloatArray] | None,
    trained_blocks: TrainedBlocks,
) -> BundledStream:
    """Fill a stream's folder of a bundle with its source network and its members."""
    folder.mkdir(parents=True)
    for file in (source / CARD, source / WEIGHTS, *networks):
        link(file, folder / file.name)
    evidence = {"prototypes": prototypes.astype(np.float32), "lift": lift.astype(np.float32)}
    save_file(evidence, folder / EVIDENCE)
    if ranges:
        save_file(ranges, folder / RANGES)
    card = SourceCard.load(folder / CARD)
    return BundledStream(
        name=folder.name, origin=card.origin, licence=card.licence, trained_blocks=trained_blocks
    )


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise UserError(f"{folder}: not a model bundle (it has no {MANIFEST})")
    return read_versioned(Manifest, path, FORMAT_VERSION)
