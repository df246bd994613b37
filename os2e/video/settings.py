"""Settings that say how clips become features."""

from typing import Literal, get_args

from pydantic import Field

from os2e.inference.settings import ViewSettings
from os2e.records import Record

Bag = Literal["trajectories", "mosift", "colour-sift"]
BAGS: tuple[Bag, ...] = get_args(Bag)
MOTION = "motion"


class ClipSettings(Record):
    features: tuple[Literal["motion"] | Bag, ...] = ("motion",)
    """The features that need no network."""
    views: ViewSettings = ViewSettings(ratios=("keep",))
    """What the networks see of a frame or a photo."""
    seconds_a_moment: float = Field(2.0, ge=0.1)
    """A clip is cut into moments this long, and the networks see the middle frame of each."""
    max_moments: int = Field(16, ge=1, le=256)
    """A long clip has longer moments, so that its cost is bounded."""
    words: int = Field(4096, ge=2, le=2**14)
    """The size of a bag's codebook."""

    @property
    def bags(self) -> list[Bag]:
        return [bag for bag in BAGS if bag in self.features]
