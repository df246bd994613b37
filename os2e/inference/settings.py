"""Settings that steer prediction and fusion."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from os2e.records import Record

CROP = 224
StreamName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,31}$")]
Ratio = Literal["keep", "square"]
Shortcut = Literal["int8", "pooled-crops", "early-exit"]


class View(NamedTuple):
    """A photo resized one way, and the `grid` × `grid` crops of it."""

    ratio: Ratio
    size: int
    grid: int

    @property
    def name(self) -> str:
        return f"{self.ratio}-{self.size}"


class ViewSettings(Record):
    ratios: tuple[Ratio, ...] = Field(("keep", "square"), min_length=1)
    """Keep the photo's aspect ratio, squeeze it into a square, or both."""
    sizes_px: tuple[Annotated[int, Field(ge=CROP)], ...] = Field((CROP,), min_length=1)
    """The short side of each view."""
    grid: int = Field(1, ge=1, le=5)
    """Crops of 224 pixels along each side of a view; 1 is the centre crop."""

    @property
    def all(self) -> list[View]:
        views = (View(ratio, size, self.grid) for ratio in self.ratios for size in self.sizes_px)
        return list(dict.fromkeys(views))


PAPER_VIEWS = ViewSettings(ratios=("keep", "square"), sizes_px=(256, 384, 512), grid=3)


class InferenceSettings(Record):
    views: ViewSettings = ViewSettings()
    exact: bool = False
    """Run every crop in float32, and take no shortcut."""


class FusionSettings(Record):
    method: Literal["fitted", "equal"] = "fitted"
    """Views and weights from held-out photos, or the paper's mean of the fine-tuned networks."""
    ridge: float = Field(10.0, gt=0)
    """How hard fitted weights are pulled towards each other and towards zero."""


class PackageSettings(Record):
    calibrate: bool = True
    """Fit a temperature on held-out photos."""
    keep_known: float = Field(0.95, gt=0, le=1)
    """Share of photos of known events that get an answer; 1 never says "none of these"."""
    shortcuts: tuple[Shortcut, ...] = ()
    """Ways to predict faster. Each is kept only if accuracy holds on the held-out photos."""
