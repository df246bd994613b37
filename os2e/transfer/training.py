"""The fine-tuning loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e import progress
from os2e.arrays import IntArray
from os2e.errors import UserError
from os2e.inference.calibration import balanced_weights
from os2e.networks.devices import crops_per_pass, low_precision, mixed_precision
from os2e.networks.heads import Head
from os2e.networks.trunk import Top
from os2e.transfer.crops import Crops
from os2e.transfer.history import Curves
from os2e.transfer.regimes import AuxiliaryLoss
from os2e.transfer.schedules import SCHEDULES, step_count
from os2e.transfer.settings import TrainingSettings

_CURVE_POINTS, _VALIDATIONS = 40, 4


@dataclass(frozen=True)
class Examples:
    crops: Crops
    rows: IntArray
    labels: IntArray
    """One for each of `rows`."""


def finetune(
    top: Top,
    head: Head,
    examples: Examples,
    auxiliary: AuxiliaryLoss | None,
    settings: TrainingSettings,
    *,
    learning_rate: float,
    seed: int,
    validate: Callable[[], float] | None = None,
) -> Curves:
    """Train `top` and `head` in place on eq. 6, plus any auxiliary loss."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    device = head.weight.device
    # In eval mode, batch norm keeps the source's statistics (section 4.1). It also makes photos
    # independent of each other, so that a batch can be run in several passes.
    trained = nn.ModuleList([top, head, *([auxiliary] if auxiliary else [])]).to(device).eval()
    optimizer = _optimizer(trained, settings, learning_rate)
    scaler = torch.GradScaler(device.type, enabled=low_precision(device) == torch.float16)
    weights = balanced_weights(examples.labels) if settings.balance else np.ones(len(examples.rows))

    def losses(places: IntArray) -> dict[str, Tensor]:
        with mixed_precision(device):
            features = top(examples.crops(examples.rows[places], rng))
        features = features.float()
        labels = torch.from_numpy(examples.labels[places]).to(device)
        each = F.cross_entropy(head(features, settings.dropout), labels, reduction="none")
        found = {"train": (each * torch.from_numpy(weights[places]).float().to(device)).mean()}
        if auxiliary:
            found["auxiliary"] = auxiliary(top, features, examples.rows[places])
        return found

    steps = step_count(len(examples.rows), settings)
    batches = _batches(len(examples.rows), settings.batch_size, rng)
    log = _Log(steps, validate)
    for step in progress.tracked(range(steps)):
        optimizer.param_groups[0]["lr"] = learning_rate * SCHEDULES[settings.schedule](step, steps)
        batch = next(batches)
        for places in np.array_split(batch, math.ceil(len(batch) / crops_per_pass(device))):
            found = losses(places)
            total = found["train"] + (auxiliary.weight * found["auxiliary"] if auxiliary else 0)
            scaler.scale(total * len(places) / len(batch)).backward()
            log.add(found)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        log.end_step(step + 1)
    if not all(parameter.isfinite().all() for parameter in trained.parameters()):
        raise _diverged(steps)
    return log.curves


def _optimizer(
    trained: nn.Module, settings: TrainingSettings, rate: float
) -> torch.optim.Optimizer:
    parameters, decay = trained.parameters(), settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay)
    return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=True)


def _batches(count: int, size: int, rng: np.random.Generator) -> Iterator[IntArray]:
    """Full batches of places, from one shuffled epoch after another."""
    waiting = np.empty(0, dtype=np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, rng.permutation(count)])
        yield waiting[:size]
        waiting = waiting[size:]


class _Log:
    """Averages losses over stretches of steps, so that the device is seldom waited for."""

    def __init__(self, steps: int, validate: Callable[[], float] | None) -> None:
        self._steps, self._validate = steps, validate
        self._recent: dict[str, list[Tensor]] = defaultdict(list)
        self.curves: Curves = {"val": [(0, validate())]} if validate else {}

    def add(self, losses: dict[str, Tensor]) -> None:
        for name, loss in losses.items():
            self._recent[name].append(loss.detach())

    def end_step(self, step: int) -> None:
        if self._is_due(step, _CURVE_POINTS):
            for name, losses in self._recent.items():
                if not math.isfinite(mean := float(torch.stack(losses).mean())):
                    raise _diverged(step)
                self.curves.setdefault(name, []).append((step, mean))
            self._recent.clear()
        if self._validate and self._is_due(step, _VALIDATIONS):
            self.curves["val"].append((step, self._validate()))

    def _is_due(self, step: int, times: int) -> bool:
        return step * times // self._steps > (step - 1) * times // self._steps


def _diverged(step: int) -> UserError:
    return UserError(f"training diverged by step {step}; lower the stream's learning_rate")
