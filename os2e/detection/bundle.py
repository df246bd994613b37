"""A detector's bundle: a folder of JSON and safetensors that holds all that scoring needs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from os2e.arrays import FloatArray
from os2e.disk import link
from os2e.errors import UserError
from os2e.inference.predictor import DETECTOR_MANIFEST
from os2e.inference.settings import StreamName
from os2e.networks.card import CARD, WEIGHTS, SourceCard
from os2e.records import Record, read_versioned
from os2e.relevance.kernels import Kernel
from os2e.relevance.spaces import Expansion
from os2e.video.settings import Bag, ClipSettings

FORMAT_VERSION = 1


class BundledFeature(Record):
    name: str
    kernel: Kernel


class BundledNetwork(Record):
    name: StreamName
    origin: str
    licence: str


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    events: list[str]
    thresholds: list[float]
    """The probability above which each event counts as detected."""
    features: list[BundledFeature]
    networks: list[BundledNetwork]
    clips: ClipSettings | None
    """None if the features are the user's own."""


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.manifest = read_versioned(Manifest, folder / DETECTOR_MANIFEST, FORMAT_VERSION)
        self.expansions: dict[str, Expansion] = {}
        self.codebooks: dict[Bag, FloatArray] = {}
        bags = self.manifest.clips.bags if self.manifest.clips else []
        try:
            for place, feature in enumerate(self.manifest.features):
                arrays = load_file(_file(folder, place))
                self.codebooks |= {
                    bag: arrays.pop("codebook") for bag in bags if bag == feature.name
                }
                self.expansions[feature.name] = Expansion(feature.kernel, **arrays)
        except (OSError, SafetensorError) as error:
            raise UserError(f"{folder}: the bundle is damaged ({error})") from error

    def probabilities(self, features: Mapping[str, FloatArray]) -> FloatArray:
        """From each feature's (items, values): (items, events)."""
        return np.asarray(expit(summed(self.expansions, features)))


def summed(expansions: Mapping[str, Expansion], features: Mapping[str, FloatArray]) -> FloatArray:
    for name, expansion in expansions.items():
        if (found := features[name].shape[1]) != (trained := expansion.basis.shape[1]):
            raise UserError(f'the feature "{name}" has {found} values, but {trained} in training')
    return np.asarray(sum(each.scores(features[name]) for name, each in expansions.items()))


def write_bundle(
    folder: Path,
    thresholds: Mapping[str, float],
    expansions: Mapping[str, Expansion],
    clips: ClipSettings | None,
    sources: Mapping[str, Path],
    codebooks: Mapping[str, FloatArray],
) -> None:
    """`thresholds` is by event, and the other mappings by feature."""
    folder.mkdir()
    for place, (name, (_, basis, weights, offsets)) in enumerate(expansions.items()):
        arrays = {"basis": basis, "weights": weights, "offsets": offsets}
        arrays |= {"codebook": codebooks[name]} if name in codebooks else {}
        save_file({key: np.ascontiguousarray(a) for key, a in arrays.items()}, _file(folder, place))
    networks = []
    for name, source in sources.items():
        (folder / name).mkdir()
        for file in (CARD, WEIGHTS):
            link(source / file, folder / name / file)
        card = SourceCard.load(source / CARD)
        networks.append(BundledNetwork(name=name, origin=card.origin, licence=card.licence))
    Manifest(
        events=list(thresholds),
        thresholds=list(thresholds.values()),
        features=[BundledFeature(name=name, kernel=e.kernel) for name, e in expansions.items()],
        networks=networks,
        clips=clips,
    ).save(folder / DETECTOR_MANIFEST)


def _file(folder: Path, place: int) -> Path:
    return folder / f"feature-{place}.safetensors"
