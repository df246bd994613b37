"""The auxiliary losses that set the regimes of section 4 apart. Initialization has none."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.arrays import FloatArray, IntArray
from os2e.concepts.study import Study
from os2e.data.pack import Pack
from os2e.errors import UserError
from os2e.inference.engine import Engine
from os2e.networks.card import SourceCard, plain_words
from os2e.networks.devices import mixed_precision
from os2e.networks.heads import Head
from os2e.networks.sources import Source
from os2e.networks.trunk import Top
from os2e.transfer.crops import Crops, centre_crops, random_crops
from os2e.transfer.schedules import step_count
from os2e.transfer.settings import Regime, TrainingSettings


class AuxiliaryLoss(nn.Module):
    """A second head on the trunk. It takes the top, and a batch's features, rows and seeds."""

    def __init__(self, head: Head, weight: float) -> None:
        super().__init__()
        self.head, self.weight = head, weight


class Knowledge(AuxiliaryLoss):
    """Eq. 7 and 8: imitate the source network's soft codes (photos, selected) on event photos."""

    def __init__(self, head: Head, alpha: float, codes: FloatArray) -> None:
        super().__init__(head, alpha)
        self._codes = codes

    def forward(self, top: Top, features: Tensor, rows: IntArray, seeds: IntArray) -> Tensor:
        codes = torch.from_numpy(self._codes[rows]).to(features)
        return F.cross_entropy(self.head(features), codes)


class Data(AuxiliaryLoss):
    """Eq. 9: classify as many auxiliary photos. `labels` is -1 for the photos to leave out."""

    def __init__(self, head: Head, beta: float, crops: Crops, labels: IntArray) -> None:
        super().__init__(head, beta)
        self._crops, self._labels = crops, labels
        self._usable = np.flatnonzero(labels >= 0)

    def forward(self, top: Top, features: Tensor, rows: IntArray, seeds: IntArray) -> Tensor:
        own = np.array([np.random.default_rng([seed, 1]).integers(2**62, size=2) for seed in seeds])
        drawn = self._usable[own[:, 0] % len(self._usable)]
        with mixed_precision(features.device):
            auxiliary = top(self._crops(drawn, own[:, 1]))
        labels = torch.from_numpy(self._labels[drawn]).to(features.device)
        return F.cross_entropy(self.head(auxiliary.float()), labels)


@dataclass(frozen=True)
class Supplies:
    """What fine-tuning draws on."""

    engine: Engine
    source: Source
    folders: Mapping[str, Path]
    """Earlier stages' outputs: "photos", "responses", "probe", "select", "codes", "auxiliary"."""
    scratch: Path
    settings: TrainingSettings
    seed: int


def _knowledge(supplies: Supplies, alpha: float) -> AuxiliaryLoss:
    selected = Study.load(supplies.folders["select"]).selected
    codes = np.load(supplies.folders["codes"] / "codes.npy")
    return Knowledge(supplies.source.head.restricted(selected.tolist()), alpha, codes)


def _data(supplies: Supplies, beta: float) -> AuxiliaryLoss:
    engine, settings, pack = supplies.engine, supplies.settings, Pack(supplies.folders["auxiliary"])
    selected = Study.load(supplies.folders["select"]).selected
    concepts, labels = auxiliary_classes(supplies.source.card, selected, pack.catalogue.events)
    crops = random_crops(engine, pack)
    if settings.crops == "cached":
        # An auxiliary set can be huge, so no more of it is encoded than training can draw.
        draws = settings.batch_size * step_count(len(Pack(supplies.folders["photos"])), settings)
        usable = np.random.default_rng(supplies.seed).permutation(np.flatnonzero(labels >= 0))
        labels[usable[draws:]] = -1
        crops = centre_crops(engine, pack, np.sort(usable[:draws]), supplies.scratch / "crops.bin")
    return Data(supplies.source.head.restricted(concepts), beta, crops, labels)


REGIMES: dict[Regime, Callable[[Supplies, float], AuxiliaryLoss | None]] = {
    "initialization": lambda supplies, weight: None,
    "knowledge": _knowledge,
    "data": _data,
}


def auxiliary_classes(
    card: SourceCard, selected: IntArray, classes: list[str]
) -> tuple[list[int], IntArray]:
    """Match each auxiliary photo's class to a selected concept, by name or id.

    Returns the selected concepts that have photos, and each photo's place among them, or -1.
    If those are too few to tell apart, every concept that has photos stands in for them.
    """
    by_name = card.concepts_by_name()
    concepts = [by_name.get(plain_words(name)) for name in classes]
    present = set(concepts)
    covered = [concept for concept in selected.tolist() if concept in present]
    if len(covered) < 2:
        covered = sorted(concept for concept in present if concept is not None)
    if len(covered) < 2:
        raise UserError(
            f'auxiliary classes such as "{classes[0]}" are not concepts of {card.origin}; name '
            f'their folders like "{card.concepts[0]}", or by the concepts\' ids'
        )
    places: dict[int | None, int] = {concept: place for place, concept in enumerate(covered)}
    return covered, np.array([places.get(concept, -1) for concept in concepts], dtype=np.int64)
