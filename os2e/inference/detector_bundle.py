"""What a detector adds to a bundle: kernel expansions, the events' names, and thresholds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from os2e.arrays import FloatArray
from os2e.backbones.card import stored_words
from os2e.errors import UserError
from os2e.features.settings import Bag, ClipSettings
from os2e.inference.bundle import DETECTOR_FORMAT, Manifest
from os2e.records import Record
from os2e.relevance.familiarity import penalty
from os2e.relevance.kernels import Kernel
from os2e.relevance.names import NameHead
from os2e.relevance.spaces import Expansion


class BundledFeature(Record):
    """One of the features that a detector reads, and the kernel that compares it."""

    name: str
    kernel: Kernel


class DetectorManifest(Manifest):
    """The manifest of a model of `os2e detect`."""

    format_version: int = DETECTOR_FORMAT
    kind: Literal["detector"] = "detector"
    thresholds: list[float]
    """The probability above which each event counts as detected."""
    nist_thresholds: list[float]
    """Those above which detecting lowers NIST's cost."""
    temperatures: list[float]
    """At which each event's scores of a clip's stretches are pooled."""
    has_familiarity: bool
    """Whether the expansions' columns, one an event, go on with each event's familiarity."""
    features: list[BundledFeature]
    clips: ClipSettings | None
    """None if the features are the user's own."""


class DetectorBundle:
    """A detector's heads, loaded: from features to probabilities."""

    def __init__(self, folder: Path) -> None:
        self.manifest = DetectorManifest.read(folder)
        self.expansions: dict[str, Expansion] = {}
        self.codebooks: dict[Bag, FloatArray] = {}
        self._names: dict[str, tuple[NameHead, FloatArray]] = {}
        bags = self.manifest.clips.bags if self.manifest.clips else []
        try:
            for place, feature in enumerate(self.manifest.features):
                arrays = load_file(_file(folder, place))
                self.codebooks |= {b: arrays.pop("codebook") for b in bags if b == feature.name}
                if "names" in arrays:
                    words = np.asarray(stored_words(folder / feature.name, needed=True))
                    head = NameHead(arrays.pop("names"), words)
                    self._names[feature.name] = head, arrays.pop("name_weights")
                self.expansions[feature.name] = Expansion(feature.kernel, **arrays)
        except (OSError, SafetensorError) as error:
            raise UserError(f"{folder}: the bundle is damaged ({error})") from error

    def probabilities(self, features: Mapping[str, FloatArray]) -> FloatArray:
        """From each feature's (items, values): (items, events)."""
        return np.asarray(expit(self.log_odds(features)))

    def log_odds(
        self,
        features: Mapping[str, FloatArray],
        sums: FloatArray | None = None,
        *,
        penalised: bool = True,
    ) -> FloatArray:
        """Like `probabilities`. `sums` are the expansions' scores, if they are already known.

        Unless `penalised`, an unfamiliar item loses nothing.
        """
        scores = summed(self.expansions, features) if sums is None else sums
        if self.manifest.has_familiarity:
            scores, familiarity = np.split(scores, 2, axis=1)
            scores = scores - penalised * penalty(familiarity)
        for name, (head, weights) in self._names.items():
            scores = scores + weights * head.scores(features[name])
        return scores


def summed(expansions: Mapping[str, Expansion], features: Mapping[str, FloatArray]) -> FloatArray:
    """The detectors' scores, added up over the features: (items, detectors)."""
    for name, expansion in expansions.items():
        if (found := features[name].shape[1]) != (trained := expansion.basis.shape[1]):
            raise UserError(f'the feature "{name}" has {found} values, but {trained} in training')
    return np.asarray(sum(each.scores(features[name]) for name, each in expansions.items()))


def add_features(
    folder: Path, expansions: Mapping[str, Expansion], extras: Mapping[str, dict[str, FloatArray]]
) -> list[BundledFeature]:
    """Write each feature's expansion into the bundle in `folder`.

    A feature's `extras` are its "codebook", or its "names" and "name_weights".
    """
    folder.mkdir(exist_ok=True)
    for place, (name, (_, basis, weights, offsets)) in enumerate(expansions.items()):
        arrays = {"basis": basis, "weights": weights, "offsets": offsets}
        arrays |= extras.get(name, {})
        save_file({key: np.ascontiguousarray(a) for key, a in arrays.items()}, _file(folder, place))
    return [BundledFeature(name=name, kernel=each.kernel) for name, each in expansions.items()]


def _file(folder: Path, place: int) -> Path:
    return folder / f"feature-{place}.safetensors"
