"""The bundle: a folder of JSON and safetensors that holds all that prediction needs.

Every bundle has a manifest, and a folder for each stream's source network. A recogniser and a
detector differ in the heads that they add.
"""

from pathlib import Path
from typing import Literal, NewType, Self

from pydantic import ConfigDict

from os2e.backbones.card import CARD, SourceCard
from os2e.backbones.settings import TrainedBlocks
from os2e.backbones.views import Ratio
from os2e.errors import UserError
from os2e.files.disk import link
from os2e.inference.settings import StreamName
from os2e.migrations import manifest_file, upgraded_manifest
from os2e.records import Record, read_versioned

MANIFEST = "bundle.json"
BUNDLE = "bundle"
DETECTOR_FORMAT = 5
"""The newest of either kind. A recogniser keeps the last format that changed it."""
BundleFolder = NewType("BundleFolder", Path)
"""A folder that holds a bundle under the name BUNDLE."""


class BundledStream(Record):
    """One source network of a bundle, and where it came from."""

    name: StreamName
    origin: str
    licence: str
    trained_blocks: TrainedBlocks
    ratios: tuple[Ratio, ...] | None = None
    """Those of the model's views that it sees, or None for all."""


class Manifest(Record):
    """What every bundle says of itself."""

    format_version: int = 4
    kind: Literal["recogniser", "detector"]
    events: list[str]
    streams: list[BundledStream]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The manifest of the bundle in `folder`, whichever release wrote it."""
        if not (path := manifest_file(folder, MANIFEST)).is_file():
            raise UserError(f"{folder}: not a model bundle (it has no {MANIFEST})")
        return read_versioned(cls, path, upgraded_manifest)

    def write(self, folder: Path) -> None:
        """Complete the bundle in `folder`."""
        self.save(folder / MANIFEST)


class _AnyManifest(Manifest):
    model_config = ConfigDict(extra="ignore")

    format_version: int = DETECTOR_FORMAT


def is_detector(folder: Path) -> bool:
    """Whether this is a bundle of `os2e detect`, not of `os2e run`."""
    return _AnyManifest.read(folder).kind == "detector"


def add_source(
    folder: Path,
    source: Path,
    trained_blocks: TrainedBlocks,
    ratios: tuple[Ratio, ...] | None = None,
) -> BundledStream:
    """Make a stream's `folder` in a bundle, with the files of its source network."""
    folder.mkdir(parents=True)
    for file in (source / CARD, *source.glob("*.safetensors")):
        link(file, folder / file.name)
    card = SourceCard.load(folder / CARD)
    return BundledStream(
        name=folder.name,
        origin=card.origin,
        licence=card.licence,
        trained_blocks=trained_blocks,
        ratios=ratios,
    )
