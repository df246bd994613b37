"""Settings that steer how photos are read and split."""

from typing import Literal, get_args

from pydantic import Field

from os2e.records import Record

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
MAX_FOLDS = 5


class PhotoSettings(Record):
    """How photos are decoded, and how many may be unreadable."""

    short_side_px: int = Field(256, ge=224, le=2048)
    """Photos are kept at this size for random crops and grids. No view may be larger."""
    max_unreadable: float = Field(0.2, ge=0, le=1)
    """The run stops if more than this share of the photos cannot be read."""


class SplitSettings(Record):
    """How the splits that the data lacks are made."""

    val: float = Field(0.2, ge=0, lt=1)
    """Share of each class's non-test photos held out for validation, if the data has none."""
    test: float = Field(0.2, gt=0, lt=1)
    """Share of each class held out for testing, if the data has no test photos."""
    albums: bool = True
    """Keep the photos of a class's sub-folder on one side of a split."""
    seed: int = Field(0, ge=0)
    """Seeds the split alone, so that runs with different training seeds share a test set."""
