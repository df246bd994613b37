"""Settings that steer prediction and fusion."""

from typing import Annotated, Literal

from pydantic import Field

from os2e.backbones.views import ViewSettings
from os2e.records import Record

StreamName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,31}$")]
Shortcut = Literal["int8", "pooled-crops", "early-exit"]


class InferenceSettings(Record):
    """What the shipped networks see of a photo."""

    views: ViewSettings = ViewSettings()
    exact: bool = False
    """Run every crop in float32, and take no shortcut."""


class FusionSettings(Record):
    """How the members' scores become one."""

    method: Literal["fitted", "equal"] = "fitted"
    """Views and weights from held-out photos, or the paper's mean of the fine-tuned networks."""
    ridge: float = Field(30.0, gt=0)
    """How hard fitted weights are pulled towards each other and towards zero."""
    prune: bool = True
    """Drop the streams, views and fine-tuned members of a fitted fusion that add too little."""


class PackageSettings(Record):
    """What is fitted on the held-out photos once the fusion is chosen."""

    calibrate: bool = True
    """Fit a temperature on held-out photos."""
    keep_known: float = Field(0.95, gt=0, le=1)
    """The least share of known events' photos that get an answer; 1 turns "none of these" off."""
    shortcuts: tuple[Shortcut, ...] = ()
    """Ways to save time. With int8, training runs in 8 bits too; the others must pass a trial."""
    max_shortcut_loss: float = Field(0.0025, ge=0, le=1)
    """The accuracy that a shortcut may cost. More lets more photos take the early exit."""
