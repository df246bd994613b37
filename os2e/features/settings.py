"""Settings that say which features are computed."""

from typing import Literal, get_args

from pydantic import Field

from os2e.backbones.settings import Device, TrainedBlocks
from os2e.backbones.views import View, ViewSettings
from os2e.records import Record

Bag = Literal["trajectories", "mosift", "colour-sift"]
BAGS: tuple[Bag, ...] = get_args(Bag)
MOTION = "motion"


class BackboneSettings(Record):
    """How a stream's network is run: the arguments of `open_engine`."""

    trained_blocks: TrainedBlocks
    device: Device
    exact: bool
    int8: bool


class StreamFeatures(Record):
    """What the store keeps of each photo for one stream."""

    backbone: BackboneSettings
    views: list[View]
    """Each one's embedding is kept."""
    activations: bool
    """Whether the frozen part's activations of those views are kept too, to fine-tune on."""
    pixels_side_px: int | None
    """The short side at which the decoded photo is kept, if it is: for crops too many to store."""


class ClipSettings(Record):
    """How a clip is cut into moments, and what is computed of each."""

    features: tuple[Literal["motion"] | Bag, ...] = ("motion",)
    """The features that need no network."""
    views: ViewSettings = ViewSettings(ratios=("keep",))
    """What the networks see of a frame or a photo."""
    seconds_a_moment: float = Field(2.0, ge=0.1)
    """A clip is cut into moments this long, and the networks see one frame of each."""
    max_moments: int | None = Field(None, ge=1, le=256)
    """If set, a clip has at most this many even moments, and is scored whole by their mean."""
    words: int = Field(4096, ge=2, le=2**14)
    """The size of a bag's codebook."""
    int8: bool = True
    """Run a ViT in 8 bits, on a CPU that is good at it."""

    @property
    def bags(self) -> list[Bag]:
        """The bags of words among the features."""
        return [bag for bag in BAGS if bag in self.features]
