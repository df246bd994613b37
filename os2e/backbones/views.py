"""The multi-ratio, multi-scale crops of section 5."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field

from os2e.arrays import FloatArray, Pixels
from os2e.records import Record

CROP = 224
"""The side of a crop. For a backbone with a larger input, crops and views are `scaled`."""
Ratio = Literal["keep", "square"]

_STRIDE = 32


class View(NamedTuple):
    """A photo resized one way, and the `grid` × `grid` crops of it."""

    ratio: Ratio
    size: int
    grid: int

    @property
    def name(self) -> str:
        """As the report shows it."""
        return f"{self.ratio}-{self.size}"


CENTRE_CROP = View("keep", CROP, 1)


class ViewSettings(Record):
    """The views of a photo that a network is run on: each ratio at each size."""

    ratios: tuple[Ratio, ...] = Field(("keep", "square"), min_length=1)
    """Keep the photo's aspect ratio, squeeze it into a square, or both."""
    sizes_px: tuple[Annotated[int, Field(ge=CROP)], ...] = Field((CROP,), min_length=1)
    """The short side of each view."""
    grid: int = Field(1, ge=1, le=5)
    """Crops of 224 pixels along each side of a view; 1 is the centre crop."""

    @property
    def all(self) -> list[View]:
        """The distinct views, by ratio and then by size."""
        views = (View(ratio, size, self.grid) for ratio in self.ratios for size in self.sizes_px)
        return list(dict.fromkeys(views))

    def limited_to(self, ratios: tuple[Ratio, ...] | None) -> "ViewSettings":
        """Only its views in those ratios, if it has any."""
        kept = tuple(ratio for ratio in self.ratios if ratio in (ratios or ()))
        return self.model_copy(update={"ratios": kept or self.ratios})

    def places_of(self, ratios: tuple[Ratio, ...] | None) -> list[int]:
        """Where the views of `limited_to` are among `all`."""
        return [self.all.index(view) for view in self.limited_to(ratios).all]


PAPER_VIEWS = ViewSettings(ratios=("keep", "square"), sizes_px=(256, 384, 512), grid=3)


def scaled(size: int, crop: int) -> int:
    """A size in pixels that was given for crops of 224, as it is for crops of `crop`."""
    return round(size * crop / CROP)


def view_shape(photo: Pixels, view: View, crop: int = CROP) -> tuple[int, int]:
    """(height, width) of the photo as resized for `view`."""
    size = scaled(view.size, crop)
    if view.ratio == "square":
        return size, size
    height, width = photo.shape[:2]
    scale = size / min(height, width)
    return round(height * scale), round(width * scale)


def crop_starts(side: int, grid: int, crop: int = CROP) -> list[int]:
    """Where the crops begin along a side: evenly from end to end, or one in the centre."""
    if grid == 1:
        return [(side - crop) // 2]
    return [step * (side - crop) // (grid - 1) for step in range(grid)]


def crops(photo: Pixels, view: View, crop: int = CROP) -> Pixels:
    """(height, width, 3) -> (grid², crop, crop, 3), row by row."""
    height, width = view_shape(photo, view, crop)
    resized = _resize(photo, height, width)
    tops, lefts = crop_starts(height, view.grid, crop), crop_starts(width, view.grid, crop)
    return np.stack([resized[y : y + crop, x : x + crop] for y in tops for x in lefts])


def whole_shape(photo: Pixels, view: View, crop: int = CROP) -> tuple[int, int]:
    """(height, width) of the uncropped view, with sides that are whole feature-map cells.

    The rounding also leaves few distinct shapes, so that photos can share a batch.
    """
    height, width = (round(side / _STRIDE) * _STRIDE for side in view_shape(photo, view, crop))
    return height, width


def crop_windows(side: int, cells: int, grid: int, crop: int = CROP) -> FloatArray:
    """Weights that average a feature map's `cells` under each crop along a side: (grid, cells)."""
    edges = np.linspace(0, side, cells + 1)
    starts = np.array(crop_starts(side, grid, crop))[:, None]
    overlap = np.minimum(edges[1:], starts + crop) - np.maximum(edges[:-1], starts)
    return np.asarray(overlap.clip(min=0) / crop, dtype=np.float32)


def _resize(photo: Pixels, height: int, width: int) -> Pixels:
    if photo.shape[:2] == (height, width):
        return photo
    return np.asarray(Image.fromarray(photo).resize((width, height), Image.Resampling.BICUBIC))
