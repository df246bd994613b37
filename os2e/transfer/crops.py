"""Training inputs: a batch of rows becomes the activations that the trained top starts from."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from os2e import progress
from os2e.arrays import IntArray, Pixels
from os2e.data.pack import Pack
from os2e.data.shelf import Shelf, write_shelf
from os2e.inference import activations
from os2e.inference.engine import Engine, joined
from os2e.inference.settings import CROP, View
from os2e.parallel import ahead

Crops = Callable[[IntArray, IntArray], Tensor]
"""Called with rows, and a seed for each."""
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
    def crop(job: tuple[int, int]) -> Pixels:
        return random_crop(pack.pixels[job[0]], np.random.default_rng(job[1]))

    def crops(rows: IntArray, seeds: IntArray) -> Tensor:
        jobs = zip(rows.tolist(), seeds.tolist(), strict=True)
        return engine.encode(np.stack(list(ahead(crop, jobs))))

    return crops


def cached_crops(engine: Engine, shelves: Sequence[Shelf]) -> Crops:
    """One of each photo's cached views."""

    def crops(rows: IntArray, seeds: IntArray) -> Tensor:
        drawn = zip(seeds % len(shelves), rows.tolist(), strict=True)
        return activations.batched([shelves[view][row] for view, row in drawn], engine.device)

    return crops


def centre_crops(engine: Engine, pack: Pack, rows: IntArray, path: Path) -> Crops:
    """The centre crops of the photos in the sorted `rows`, encoded once and kept at `path`."""
    if not path.exists():
        centre = View("keep", CROP, 1)
        with write_shelf(path) as shelf, progress.watched_by(None):
            joined(engine.read_pack(pack, rows, [centre], {}, keep={centre: shelf}))
    crops = cached_crops(engine, [Shelf(path, np.float16)])
    return lambda drawn, seeds: crops(np.searchsorted(rows, drawn), seeds)
