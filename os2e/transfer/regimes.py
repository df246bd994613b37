"""The auxiliary losses that set the regimes of section 4 apart. Initialization has none."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.arrays import Array, FloatArray, IntArray
from os2e.backbones.card import SourceCard, plain_words
from os2e.backbones.devices import mixed_precision
from os2e.backbones.engine import Engine
from os2e.backbones.heads import Head
from os2e.backbones.staging import StagedBatch
from os2e.backbones.trunk import Top
from os2e.backbones.views import CENTRE_CROP, View
from os2e.concepts.responses import Responses
from os2e.data.dataset import Dataset
from os2e.errors import UserError
from os2e.features.stored_photos import StoredPhotos
from os2e.transfer.crops import Crops, Deferred, cached_crops, random_crops
from os2e.transfer.members import Networks
from os2e.transfer.settings import Regime, TrainingSettings


class AuxiliaryLoss(nn.Module, ABC):
    """A second head on the trunk. It takes the top, a batch's features, and its own `inputs`."""

    def __init__(self, head: Head, weight: float) -> None:
        super().__init__()
        self.head, self.weight = head, weight

    @abstractmethod
    def inputs(self, rows: IntArray, seeds: IntArray) -> list[Deferred]:
        """Read what it needs for a batch, on any thread."""

    def _staged(self, array: Array) -> Deferred:
        return StagedBatch([array], self.head.weight.device).concatenated


class Knowledge(AuxiliaryLoss):
    """Eq. 7 and 8: imitate the source network's soft codes (photos, selected) on event photos."""

    def __init__(self, head: Head, alpha: float, codes: FloatArray) -> None:
        super().__init__(head, alpha)
        self._codes = codes.astype(np.float32, copy=False)

    def inputs(self, rows: IntArray, seeds: IntArray) -> list[Deferred]:
        """The batch's soft codes."""
        return [self._staged(self._codes[rows])]

    def forward(self, top: Top, features: Tensor, codes: Deferred) -> Tensor:
        """The cross-entropy against the soft codes."""
        return F.cross_entropy(self.head(features), codes())


class Data(AuxiliaryLoss):
    """Eq. 9: classify as many auxiliary photos. `labels` is -1 for the photos to leave out."""

    def __init__(self, head: Head, beta: float, crops: Crops, labels: IntArray) -> None:
        super().__init__(head, beta)
        self._crops, self._labels = crops, labels
        self._usable = np.flatnonzero(labels >= 0)

    def inputs(self, rows: IntArray, seeds: IntArray) -> list[Deferred]:
        """The crop and the label of one auxiliary photo for each of the batch's seeds."""
        own = np.array([np.random.default_rng([seed, 1]).integers(2**62, size=2) for seed in seeds])
        drawn = self._usable[own[:, 0] % len(self._usable)]
        return [self._crops(drawn, own[:, 1]), self._staged(self._labels[drawn])]

    def forward(self, top: Top, features: Tensor, crops: Deferred, labels: Deferred) -> Tensor:
        """The cross-entropy on the auxiliary photos."""
        with mixed_precision(features.device):
            auxiliary = top(crops())
        return F.cross_entropy(self.head(auxiliary.float()), labels())


class LabelledPhotos(NamedTuple):
    """A dataset, and its photos as one stream stored them."""

    dataset: Dataset
    photos: StoredPhotos


@dataclass(frozen=True)
class TrainingContext:
    """What fine-tuning draws on. A regime is given the optional parts that it needs."""

    engine: Engine
    events: LabelledPhotos
    auxiliary: LabelledPhotos | None
    probe: Networks | None
    selected: IntArray | None
    codes: Responses | None
    views: Sequence[View]
    """The response views."""
    settings: TrainingSettings
    seed: int

    def crops(self, photos: StoredPhotos, views: Sequence[View]) -> Crops:
        """The stored activations of these views, or random crops, as the settings say."""
        if self.settings.crops == "cached":
            return cached_crops(self.engine, photos, views)
        return random_crops(self.engine, photos)


def _knowledge(context: TrainingContext, alpha: float) -> AuxiliaryLoss:
    assert context.codes and context.selected is not None
    codes = context.codes.of(context.events.dataset.digests())
    return Knowledge(context.engine.head.restricted(context.selected.tolist()), alpha, codes)


def _data(context: TrainingContext, beta: float) -> AuxiliaryLoss:
    assert context.auxiliary and context.selected is not None
    (dataset, photos), engine = context.auxiliary, context.engine
    classes = [item.event for item in dataset.items]
    concepts, labels = auxiliary_classes(engine.card, context.selected, classes)
    return Data(
        engine.head.restricted(concepts), beta, context.crops(photos, [CENTRE_CROP]), labels
    )


REGIMES: dict[Regime, Callable[[TrainingContext, float], AuxiliaryLoss | None]] = {
    "initialization": lambda context, weight: None,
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
