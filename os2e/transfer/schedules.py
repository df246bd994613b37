"""How long training lasts, and how its learning rate moves."""

import math
from collections.abc import Callable

from os2e.transfer.settings import TrainingSettings


def step_count(photos: int, settings: TrainingSettings) -> int:
    return settings.steps or math.ceil(settings.epochs * photos / settings.batch_size)


def step_decay(step: int, steps: int) -> float:
    """The paper's: a tenth every K steps, where training stops at 2.5 K."""
    return 0.1 ** (5 * step // (2 * steps))


def cosine_decay(step: int, steps: int) -> float:
    """Half a cosine from 1 to 0, under a linear warm-up over the first tenth."""
    return min(10 * (step + 1) / steps, (1 + math.cos(math.pi * step / steps)) / 2)


SCHEDULES: dict[str, Callable[[int, int], float]] = {"step": step_decay, "cosine": cosine_decay}
