"""Training inputs: a batch of rows becomes the activations that the trained top starts from."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from os2e.arrays import IntArray, Pixels
from os2e.data.pack import Pack
from os2e.data.shelf import Shelf
from os2e.inference import activations, views
from os2e.inference.engine import Engine
from os2e.inference.settings import CROP, View
from os2e.parallel import ahead

Crops = Callable[[IntArray, np.random.Generator], Tensor]
_SQUARE = 256
_SIDES = (256, 224, 192, 160, 128)


def random_crop(photo: Pixels, rng: np.random.Generator) -> Pixels:
    """Section 6.2's augmentation: (height, width, 3) -> (224, 224, 3).

    The crop is drawn on the photo squeezed to 256×256, and cut from the photo in one resampling.
    """
    sides = rng.choice(_SIDES, size=2)
    start = rng.integers(0, _SQUARE - sides, endpoint=True)
    scale = np.array(photo.shape[1::-1]) / _SQUARE
    (left, top), (right, bottom) = start * scale, (start + sides) * scale
    box = (left, top, right, bottom)
    crop = np.asarray(Image.fromarray(photo).resize((CROP, CROP), Image.Resampling.BICUBIC, box))
    return crop[:, ::-1] if rng.random() < 0.5 else crop


def random_crops(engine: Engine, pack: Pack) -> Crops:
    def crop(job: tuple[int, np.random.Generator]) -> Pixels:
        return random_crop(pack.pixels[job[0]], job[1])

    def crops(rows: IntArray, rng: np.random.Generator) -> Tensor:
        jobs = zip(rows.tolist(), rng.spawn(len(rows)), strict=True)
        return engine.encode(np.stack(list(ahead(crop, jobs))))

    return crops


def cached_crops(engine: Engine, shelves: Sequence[Shelf]) -> Crops:
    """One of each photo's cached views."""

    def crops(rows: IntArray, rng: np.random.Generator) -> Tensor:
        drawn = zip(rng.integers(len(shelves), size=len(rows)), rows.tolist(), strict=True)
        return activations.batched([shelves[view][row] for view, row in drawn], engine.device)

    return crops


def first_crops(engine: Engine, pack: Pack, scratch: Path) -> Crops:
    """Each photo's centre crop, encoded when first drawn and then kept under `scratch`."""
    centre = View("keep", CROP, 1)

    def crops(rows: IntArray, rng: np.random.Generator) -> Tensor:
        paths = {row: scratch / f"{row}.npy" for row in rows.tolist()}
        if new := [row for row, path in paths.items() if not path.exists()]:
            pixels = np.concatenate([views.crops(pack.pixels[row], centre) for row in new])
            for row, encoded in zip(new, activations.packed(engine.encode(pixels)), strict=True):
                np.save(paths[row], encoded)
        return activations.batched([np.load(paths[row]) for row in rows.tolist()], engine.device)

    return crops
