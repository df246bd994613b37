"""Every setting of a run. Each section is declared beside the code that it steers."""

from typing import Literal, Self

from pydantic import Field, model_validator

from os2e.backbones.settings import Device, SourceSettings, TrainedBlocks
from os2e.backbones.views import CROP, Ratio, ViewSettings
from os2e.data.settings import PhotoSettings, SplitSettings
from os2e.features.settings import BackboneSettings
from os2e.inference.settings import FusionSettings, InferenceSettings, PackageSettings, StreamName
from os2e.records import Record
from os2e.transfer.settings import REGIME_NAMES, Regime, TrainingSettings


class StreamSettings(Record):
    """One pretrained network, and how it is transferred to the events."""

    name: StreamName
    """Lower-case letters, digits, "-" and "_"."""
    source: SourceSettings
    concepts: int = Field(150, ge=2)
    """How many concepts algorithm 1 selects."""
    auxiliary: str | None = None
    """Photos of the source's concepts, laid out like DATA, for the data regime."""
    alpha: float = Field(0.25, ge=0)
    """The weight of the knowledge regime's soft-code loss."""
    beta: float = Field(0.5, ge=0)
    """The weight of the data regime's auxiliary loss."""
    ratios: tuple[Ratio, ...] | None = None
    """Limits it to the views in these ratios, where there are such views."""
    trained_blocks: TrainedBlocks = 1
    """How many of the trunk's last blocks are fine-tuned, or "all", or a ViT's last "mlp"."""
    learning_rate: float = Field(1e-5, gt=0)
    epoch_share: float = Field(1, gt=0)
    """The share of `training.epochs` that this stream trains for."""


class Settings(Record):
    """Every setting of `os2e run`."""

    version: int = Field(1, ge=1, le=1)
    """The format of a settings file."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds all that is trained."""
    device: Device = "auto"
    """Where networks run. "auto" is CUDA, else MPS, else the CPU."""
    background: str | None = None
    """A class of photos that show no event. It stays out of mAP, and means "none of these"."""
    descriptions: dict[str, str] = Field(default_factory=dict)
    """A sentence for any class whose name says little, such as `{"07": "a street parade"}`."""
    regimes: tuple[Regime, ...] | None = None
    """The regimes to train: by default all that are possible. With none, the model is frozen."""
    selection: Literal["entropy", "random"] = "entropy"
    """Select concepts by algorithm 1, or draw as many at random to compare."""
    diversity: float = Field(0.5, ge=0)
    """Algorithm 1's λ."""
    streams: tuple[StreamSettings, ...] = Field(min_length=1)
    photos: PhotoSettings = PhotoSettings()
    split: SplitSettings = SplitSettings()
    response_views: ViewSettings = ViewSettings()
    training: TrainingSettings = TrainingSettings()
    inference: InferenceSettings = InferenceSettings()
    fusion: FusionSettings = FusionSettings()
    package: PackageSettings = PackageSettings()

    @property
    def in_int8(self) -> bool:
        """Whether the backbones' frozen parts are to run in 8 bits, where the CPU is good at it."""
        return "int8" in self.package.shortcuts and not self.inference.exact

    @property
    def least_side_px(self) -> int:
        """A stored view is made from the photo decoded to the view's own size, or to this."""
        from_pixels = self.inference.exact or self.training.crops == "random"
        return self.photos.short_side_px if from_pixels else CROP

    def regimes_of(self, stream: StreamSettings, *, has_concepts: bool = True) -> list[Regime]:
        """The regimes that a stream is trained under. Only the first does without concepts."""
        if self.regimes == ():
            return []
        wanted = [regime for regime in REGIME_NAMES if regime in (self.regimes or REGIME_NAMES)]
        possible = [regime for regime in wanted if regime != "data" or stream.auxiliary]
        return possible if has_concepts else ["initialization"]

    def backbone_of(self, stream: StreamSettings) -> BackboneSettings:
        """How a stream's network is run."""
        blocks, exact = stream.trained_blocks, self.inference.exact
        return BackboneSettings(
            trained_blocks=blocks, device=self.device, exact=exact, int8=self.in_int8
        )

    def training_of(self, stream: StreamSettings) -> TrainingSettings:
        """The training settings, with that stream's share of the epochs."""
        return self.training.model_copy(
            update={"epochs": self.training.epochs * stream.epoch_share}
        )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({stream.name for stream in self.streams}) < len(self.streams):
            raise ValueError("two streams have the same name")
        lacking = [stream.name for stream in self.streams if not stream.auxiliary]
        unable = len(lacking) == len(self.streams) or not all(map(self.regimes_of, self.streams))
        if "data" in (self.regimes or ()) and unable:
            raise ValueError(f"the data regime needs photos: set streams.{lacking[0]}.auxiliary")
        largest = max(*self.response_views.sizes_px, *self.inference.views.sizes_px)
        if largest > self.photos.short_side_px:
            raise ValueError(f"a view of {largest} pixels needs photos.short_side_px={largest}")
        if self.training.crops == "cached" and self.response_views.grid > 1:
            raise ValueError("cached crops need a response grid of 1; set training.crops=random")
        return self
