"""The fine-tuning loop.

All that is random follows from the seed and the step, so a fit can go on from a checkpoint, or
share its batches among several ranks, and arrive where it would have.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice, tee
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from os2e import progress
from os2e.arrays import IntArray
from os2e.backbones.devices import crops_per_pass, low_precision, mixed_precision
from os2e.backbones.heads import Head
from os2e.backbones.staging import StagedBatch
from os2e.backbones.trunk import Top
from os2e.parallel import ahead
from os2e.transfer.calibration import log_priors
from os2e.transfer.checkpoints import Checkpoint
from os2e.transfer.crops import Crops, Deferred
from os2e.transfer.history import Curves
from os2e.transfer.losses import LossLog, diverged
from os2e.transfer.ranks import rank_and_count
from os2e.transfer.regimes import AuxiliaryLoss
from os2e.transfer.schedules import SCHEDULES, step_count
from os2e.transfer.settings import TrainingSettings

_PASSES_AHEAD = 3


@dataclass(frozen=True)
class Examples:
    """A training set: the source of its crops, the photos' rows in it, and their labels."""

    crops: Crops
    rows: IntArray
    labels: IntArray
    """One for each of `rows`."""


class _Inputs(NamedTuple):
    """One forward pass's, read and staged for the device."""

    crops: Deferred
    labels: Deferred
    auxiliary: list[Deferred]


class _Objective(nn.Module):
    """The loss of eq. 6, plus any auxiliary loss, on a batch of the examples."""

    def __init__(
        self,
        top: Top,
        head: Head,
        examples: Examples,
        auxiliary: AuxiliaryLoss | None,
        settings: TrainingSettings,
    ) -> None:
        super().__init__()
        self.top, self.head, self.auxiliary = top, head, auxiliary
        self._examples, self._dropout = examples, settings.dropout
        priors = log_priors(examples.labels, len(head.weight)) * settings.balance
        self._priors = torch.from_numpy(priors).to(head.weight.device)

    def read(self, drawn: tuple[IntArray, IntArray]) -> _Inputs:
        """Read the examples at some places, each with a seed, on any thread."""
        places, seeds = drawn
        rows, labels = self._examples.rows[places], self._examples.labels[places]
        return _Inputs(
            self._examples.crops(rows, seeds),
            StagedBatch([labels], self.head.weight.device).concatenated,
            self.auxiliary.inputs(rows, seeds) if self.auxiliary else [],
        )

    def forward(self, inputs: _Inputs) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to lower, and its terms by name."""
        with mixed_precision(self.head.weight.device):
            features = self.top(inputs.crops())
        features = features.float()
        events = F.cross_entropy(self.head(features, self._dropout) + self._priors, inputs.labels())
        if not self.auxiliary:
            return events, {"train": events}
        second = self.auxiliary(self.top, features, *inputs.auxiliary)
        return events + self.auxiliary.weight * second, {"train": events, "auxiliary": second}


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
    checkpoint: Checkpoint | None = None,
) -> Curves:
    """Train `top` and `head` in place. In a process group, each rank takes part of every batch."""
    device, (rank, ranks) = head.weight.device, rank_and_count()
    steps = step_count(len(examples.rows), settings)
    # In eval mode, batch norm keeps the source's statistics (section 4.1). It also makes photos
    # independent of each other, so that a batch can be run in several passes.
    objective = _Objective(top, head, examples, auxiliary, settings).to(device).eval()
    optimizer = _optimizer(objective, settings, learning_rate, device)
    scaler = torch.GradScaler(device.type, enabled=low_precision(device) == torch.float16)
    log = LossLog(steps, None if rank else validate)
    kept: dict[str, Any] = {
        "weights": objective,
        "optimizer": optimizer,
        "scaler": scaler,
        "log": log,
    }
    if checkpoint and (saved := checkpoint.load()):
        for name in filter(saved.get, kept):  # a scaler that was off has no state
            kept[name].load_state_dict(saved[name])

    shared: Any = DistributedDataParallel(objective) if ranks > 1 else objective
    mine = np.arange(rank, settings.batch_size, ranks)
    passes = np.array_split(mine, math.ceil(len(mine) / crops_per_pass(device)))
    every = _batches(len(examples.rows), settings.batch_size, seed)
    batches, to_read = tee(islice(every, log.steps_done, steps))
    drawn = ((places[part], seeds[part]) for places, seeds in to_read for part in passes)
    inputs = ahead(objective.read, drawn, depth=_PASSES_AHEAD)
    if device.type == "cpu" and settings.crops == "cached":
        # There is next to nothing to read, and on a busy machine one more thread stalls OpenMP's.
        inputs = map(objective.read, drawn)
    for step, (places, seeds) in enumerate(batches, log.steps_done):
        optimizer.param_groups[0]["lr"] = learning_rate * SCHEDULES[settings.schedule](step, steps)
        torch.manual_seed(int(seeds[rank]))  # for dropout
        for part in passes:
            with shared.no_sync() if ranks > 1 and part is not passes[-1] else nullcontext():
                loss, terms = shared(next(inputs))
                # DDP takes the mean of the ranks' gradients.
                scaler.scale(loss * len(part) * ranks / len(places)).backward()
            log.add(terms)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        log.end_step()
        if checkpoint and rank == 0 and checkpoint.is_due():
            checkpoint.save({name: part.state_dict() for name, part in kept.items()})
        progress.report(step + 1, steps)
    if not torch.stack([weights.isfinite().all() for weights in objective.parameters()]).all():
        raise diverged(steps)
    return log.curves


def _optimizer(
    trained: nn.Module, settings: TrainingSettings, rate: float, device: torch.device
) -> torch.optim.Optimizer:
    parameters, decay = trained.parameters(), settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay)
    # A fused step undoes the loss scaling itself. On MPS it fails to, in torch before mid-2026.
    return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=device.type != "mps")


def _batches(count: int, size: int, seed: int) -> Iterator[tuple[IntArray, IntArray]]:
    """Endless full batches of indices, reshuffled every epoch, with a seed for each index."""
    rng, waiting = np.random.default_rng(seed), np.empty(0, dtype=np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, rng.permutation(count)])
        yield waiting[:size], rng.integers(2**62, size=size)
        waiting = waiting[size:]
