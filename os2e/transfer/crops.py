"""Training inputs: a batch of rows becomes the activations that the trained top starts from."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from os2e.arrays import FloatArray, IntArray, Pixels
from os2e.backbones.engine import Engine
from os2e.backbones.views import CROP, View
from os2e.features.names import ACTIVATIONS, PIXELS
from os2e.features.stored_photos import StoredPhotos
from os2e.parallel import ahead

Crops = Callable[[IntArray, IntArray], Tensor]
"""Called with rows, and a seed for each."""
_SQUARE = 256
_SIDES = (256, 224, 192, 160, 128)


def random_crop(photo: Pixels, rng: np.random.Generator, size: int = CROP) -> Pixels:
    """Section 6.2's augmentation: (height, width, 3) -> (size, size, 3).

    The crop is drawn on the photo squeezed to 256×256, and cut from the photo in one resampling.
    """
    sides = rng.choice(_SIDES, size=2)
    start = rng.integers(0, _SQUARE - sides, endpoint=True)
    scale = np.array(photo.shape[1::-1]) / _SQUARE
    (left, top), (right, bottom) = start * scale, (start + sides) * scale
    box = (left, top, right, bottom)
    crop = np.asarray(Image.fromarray(photo).resize((size, size), Image.Resampling.BICUBIC, box))
    return crop[:, ::-1] if rng.random() < 0.5 else crop


def random_crops(engine: Engine, photos: StoredPhotos) -> Crops:
    """A fresh crop of each photo, through the frozen part."""

    def crop(job: tuple[Pixels, int]) -> Pixels:
        return random_crop(job[0], np.random.default_rng(job[1]), engine.crop_px)

    def crops(rows: IntArray, seeds: IntArray) -> Tensor:
        jobs = zip(photos.stored(PIXELS, rows), seeds.tolist(), strict=True)
        return engine.encode(np.stack(list(ahead(crop, jobs))))

    return crops


def cached_crops(engine: Engine, photos: StoredPhotos, views: Sequence[View]) -> Crops:
    """The stored activations of one of each photo's views. Small ones are read only once."""
    kept: dict[tuple[int, int], FloatArray] = {}

    def crops(rows: IntArray, seeds: IntArray) -> Tensor:
        drawn = list(zip(rows.tolist(), (seeds % len(views)).tolist(), strict=True))
        for place, view in enumerate(views):
            new = [pair for pair in drawn if pair[1] == place and pair not in kept]
            found = (
                photos.stored(ACTIVATIONS, np.array([row for row, _ in new]), view) if new else []
            )
            kept.update(zip(new, found, strict=True))
        batch = engine.batched([kept[pair] for pair in drawn])
        if not engine.has_small_activations:
            kept.clear()
        return batch

    return crops
