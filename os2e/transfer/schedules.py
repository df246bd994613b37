"""How long training lasts, and how its learning rate moves."""

import math
from collections.abc import Callable

from os2e.transfer.settings import TrainingSettings


def step_count(photos: int, settings: TrainingSettings) -> int:
    """The number of optimiser steps: `settings.steps`, or enough for `settings.epochs`."""
    return settings.steps or math.ceil(settings.epochs * photos / settings.batch_size)


def step_decay(step: int, steps: int) -> float:
    """The paper's learning-rate factor: a tenfold drop every K steps, of 2.5 K in all."""
    return 0.1 ** (5 * step // (2 * steps))


def cosine_decay(step: int, steps: int) -> float:
    """A learning-rate factor: linear warm-up over the first tenth, and cosine decay to 0."""
    return min(10 * (step + 1) / steps, (1 + math.cos(math.pi * step / steps)) / 2)


SCHEDULES: dict[str, Callable[[int, int], float]] = {"step": step_decay, "cosine": cosine_decay}
