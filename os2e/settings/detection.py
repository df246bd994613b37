"""Every setting of `os2e detect`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from os2e.backbones.settings import Device, SourceSettings
from os2e.features.settings import BAGS, MOTION, ClipSettings
from os2e.inference.settings import StreamName
from os2e.records import Record
from os2e.relevance.settings import KernelSettings, LearnerSettings


class FrameStream(Record):
    """A network whose features of the frames are one feature of a clip."""

    name: StreamName
    source: SourceSettings


class DetectionSettings(Record):
    """The items, their features, and the learner."""

    version: int = Field(1, ge=1, le=1)
    """The format of a settings file."""
    pipeline: Literal["detect"] = "detect"
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the folds and the codebooks."""
    device: Device = "auto"
    test: str | None = None
    """The items to rank, labelled or not, in place of DATA's test split."""
    feature_files: tuple[str, ...] = ()
    """The user's own features, in place of the streams and `clips.features`."""
    background: str | None = None
    """A class that shows no event, besides "background", "negative", "negatives" and "NULL"."""
    descriptions: dict[str, str] = Field(default_factory=dict)
    """By event, words to use in place of its name. An event with no positive needs only these."""
    max_unreadable: float = Field(0.2, ge=0, le=1)
    """The run stops if more than this share of the training items cannot be used."""
    streams: tuple[FrameStream, ...] = ()
    clips: ClipSettings = ClipSettings()
    kernel: KernelSettings = KernelSettings()
    learner: LearnerSettings = LearnerSettings()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [*(stream.name for stream in self.streams), MOTION, *BAGS]
        if len(set(names)) < len(names):
            raise ValueError("two streams, or a stream and a feature, have the same name")
        if not (self.streams or self.clips.features or self.feature_files):
            raise ValueError("there is no feature: set streams, clips.features or feature_files")
        return self
