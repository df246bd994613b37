"""Settings that steer fine-tuning."""

from typing import Literal, get_args

from pydantic import Field

from os2e.data.settings import MAX_FOLDS
from os2e.records import Record

Regime = Literal["initialization", "knowledge", "data"]
REGIME_NAMES: tuple[Regime, ...] = get_args(Regime)


class TrainingSettings(Record):
    """The `training.*` settings: the optimiser, schedule and folds of fine-tuning."""

    head: Literal["probe", "softened", "fresh"] = "probe"
    """The event head starts from the probe, from half of what that learnt, or at random."""
    crops: Literal["cached", "random"] = "cached"
    """Train on the cached activations of the response views, or on the paper's random crops."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """SGD has a momentum of 0.9."""
    schedule: Literal["cosine", "step"] = "cosine"
    """A warm-up and a cosine decay, or a tenfold drop after 40% and 80% of the steps."""
    epochs: float = Field(4, gt=0)
    """Passes over the training photos."""
    steps: int | None = Field(None, gt=0)
    """A number of steps to take instead."""
    batch_size: int = Field(32, gt=0)
    dropout: float = Field(0, ge=0, lt=1)
    """Before the event head."""
    weight_decay: float = Field(0, ge=0)
    balance: bool = True
    """Train as if every event were equally common, however many photos it has."""
    folds: int = Field(1, ge=1, le=MAX_FOLDS)
    """Fits that hold photos out: the validation photos, then a quarter of the others each."""
    trial: bool = False
    """Stop after the first fit unless it improves on the frozen probe on the validation photos."""
    refit: bool = True
    """Train the shipped network once more, on the validation photos too."""
