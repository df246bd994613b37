"""Follow a fit's losses, and stop it if they diverge."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from os2e.errors import UserError
from os2e.transfer.history import Curves

_CURVE_POINTS, _VALIDATIONS = 40, 4


class LossLog:
    """Records loss curves, averaged over several steps so that the GPU is seldom synchronised."""

    def __init__(self, steps: int, validate: Callable[[], float] | None) -> None:
        self._steps, self._validate = steps, validate
        self._recent: dict[str, list[Tensor]] = {}
        self.steps_done = 0
        self.curves: Curves = {"val": [(0, validate())]} if validate else {}

    def add(self, losses: dict[str, Tensor]) -> None:
        """Record the named losses of one forward pass."""
        for name, loss in losses.items():
            self._recent.setdefault(name, []).append(loss.detach())

    def end_step(self) -> None:
        """Count a step, and add curve points when due. Raises UserError if a loss is not finite."""
        self.steps_done += 1
        if self._is_due(_CURVE_POINTS):
            for name, losses in self._recent.items():
                mean = float(torch.stack([loss.to(losses[-1]) for loss in losses]).mean())
                if not math.isfinite(mean):
                    raise diverged(self.steps_done)
                self.curves.setdefault(name, []).append((self.steps_done, mean))
            self._recent.clear()
        if self._validate and self._is_due(_VALIDATIONS):
            self.curves["val"].append((self.steps_done, self._validate()))

    def state_dict(self) -> dict[str, Any]:
        """The state to put in a checkpoint."""
        return {"step": self.steps_done, "recent": self._recent, "curves": self.curves}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from the result of `state_dict`."""
        self.steps_done, self._recent, self.curves = state["step"], state["recent"], state["curves"]

    def _is_due(self, times: int) -> bool:
        return self.steps_done * times // self._steps > (self.steps_done - 1) * times // self._steps


def diverged(step: int) -> UserError:
    """The error to raise when the loss or the weights stop being finite."""
    return UserError(f"training diverged by step {step}; lower the stream's learning_rate")
