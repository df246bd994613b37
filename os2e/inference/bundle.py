"""The bundle: a folder of JSON and safetensors that holds all that prediction needs."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from safetensors.numpy import save_file

from os2e.arrays import BoolArray, FloatArray
from os2e.disk import link
from os2e.errors import UserError
from os2e.inference.fusion import Fusion
from os2e.inference.members import Scores
from os2e.inference.rejection import Rejection
from os2e.inference.settings import InferenceSettings, StreamName
from os2e.networks.card import CARD, WEIGHTS, SourceCard
from os2e.networks.settings import TrainedBlocks
from os2e.records import Record

FORMAT_VERSION = 1
MANIFEST = "bundle.json"
EVIDENCE = "evidence.safetensors"
"""A stream's `prototypes` (events, features) and `lift` (events, concepts)."""


class BundledStream(Record):
    name: StreamName
    origin: str
    licence: str
    trained_blocks: TrainedBlocks


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    events: list[str]
    background: str | None
    short_side_px: int
    inference: InferenceSettings
    streams: list[BundledStream]
    fusion: Fusion
    rejection: Rejection | None

    def declines(self, scores: Scores, affinities: Sequence[FloatArray]) -> BoolArray:
        """Which photos show none of the events: the unfamiliar ones, and the background's."""
        logits = self.fusion.logits(scores)
        declined = np.array(
            [self.events[best] == self.background for best in logits.argmax(axis=1)]
        )
        return declined | self.rejection.rejects(logits, affinities) if self.rejection else declined


def write_stream(
    folder: Path,
    *,
    source: Path,
    networks: Sequence[Path],
    prototypes: FloatArray,
    lift: FloatArray,
    trained_blocks: TrainedBlocks,
) -> BundledStream:
    """Fill a stream's folder of a bundle with its source network and its members."""
    folder.mkdir(parents=True)
    for file in (source / CARD, source / WEIGHTS, *networks):
        link(file, folder / file.name)
    evidence = {"prototypes": prototypes.astype(np.float32), "lift": lift.astype(np.float32)}
    save_file(evidence, folder / EVIDENCE)
    card = SourceCard.load(folder / CARD)
    return BundledStream(
        name=folder.name, origin=card.origin, licence=card.licence, trained_blocks=trained_blocks
    )


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise UserError(f"{folder}: not a model bundle (it has no {MANIFEST})")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder}: bundle format {stored['format_version']} is newer than this os2e, "
                f"which reads {FORMAT_VERSION}; upgrade os2e"
            )
        return Manifest.model_validate(stored)
    except (json.JSONDecodeError, ValidationError, KeyError, TypeError) as error:
        raise UserError(f"{path}: damaged; export or copy the bundle again") from error
