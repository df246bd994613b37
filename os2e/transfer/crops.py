"""Training inputs: a batch of rows becomes the activations that the trained top starts from."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from os2e.arrays import FloatArray, IntArray, Pixels
from os2e.backbones.engine import Engine
from os2e.backbones.staging import StagedBatch
from os2e.backbones.views import View
from os2e.features.names import ACTIVATIONS, PIXELS
from os2e.features.stored_photos import StoredPhotos

Deferred = Callable[[], Tensor]
"""The device's share of making a tensor, which is left to the training thread."""
Crops = Callable[[IntArray, IntArray], Deferred]
"""Called with rows and a seed for each, on any thread. It does the reading."""

_SQUARE = 256
_SIDES = np.array([256, 224, 192, 160, 128])
_POSITIONS = 2**20
_KEPT_CROPS = 2**17
"""Of one token each: about 250 MB."""


def augmented(
    photos: Sequence[Pixels], seeds: IntArray, size: int, device: torch.device
) -> Deferred:
    """Section 6.2's augmentation: a crop of each photo, as uint8 (photos, size, size, 3).

    A crop is drawn on the photo squeezed to 256×256, and cut from the photo in one resampling.
    Only its window goes to the device, where it is resized and perhaps flipped.
    """
    choices = (2, len(_SIDES), len(_SIDES), _POSITIONS, _POSITIONS)
    flips, *digits = np.unravel_index(seeds % np.prod(choices), choices)
    sides = _SIDES[np.stack(digits[:2], axis=1)]
    starts = np.stack(digits[2:], axis=1) % (_SQUARE - sides + 1)
    shapes = np.array([photo.shape[:2] for photo in photos])
    # Rounded outwards, so that even the smallest photo gives a pixel.
    boxes = np.hstack([starts * shapes // _SQUARE, -(-(starts + sides) * shapes // _SQUARE)])
    windows = [
        photo[top:bottom, left:right]
        for photo, (top, left, bottom, right) in zip(photos, boxes.tolist(), strict=True)
    ]
    staged, flipped = StagedBatch(windows, device), StagedBatch([np.flatnonzero(flips)], device)

    def on_device() -> Tensor:
        crops, places = staged.resized((size, size)), flipped.concatenated()
        images = crops.permute(0, 3, 1, 2)  # in which form the CPU flips several times as fast
        images[places] = images[places].flip(3)
        return crops

    return on_device


def random_crops(engine: Engine, photos: StoredPhotos) -> Crops:
    """A fresh crop of each photo, through the frozen part."""

    def crops(rows: IntArray, seeds: IntArray) -> Deferred:
        pixels = augmented(photos.stored(PIXELS, rows), seeds, engine.crop_px, engine.device)
        return lambda: engine.encode(pixels())

    return crops


def cached_crops(engine: Engine, photos: StoredPhotos, views: Sequence[View]) -> Crops:
    """The stored activations of one of each photo's views. Small ones are kept in memory."""
    kept: dict[tuple[int, int], FloatArray] = {}
    room = _KEPT_CROPS if engine.has_small_activations else 0

    def crops(rows: IntArray, seeds: IntArray) -> Deferred:
        drawn = list(zip(rows.tolist(), (seeds % len(views)).tolist(), strict=True))
        found = {pair: kept[pair] for pair in drawn if pair in kept}
        for place, view in enumerate(views):
            if new := [pair for pair in drawn if pair[1] == place and pair not in found]:
                read = photos.stored(ACTIVATIONS, np.array([row for row, _ in new]), view)
                found.update(zip(new, read, strict=True))
        if len(kept) < room:
            kept.update(found)
        staged = StagedBatch([found[pair] for pair in drawn], engine.device)
        return lambda: engine.restored(staged)

    return crops
