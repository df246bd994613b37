"""Fine-tune once without each held-out fold, so that it can judge, and once more to ship."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from os2e import progress
from os2e.data.folds import deal_folds, judging
from os2e.data.pack import Pack
from os2e.inference.activations import cached_views
from os2e.inference.calibration import log_of
from os2e.inference.engine import Readout, joined
from os2e.inference.members import (
    FINAL,
    HELD_OUT,
    NAMED_PROBE,
    PROBE,
    SOFTENED,
    network_path,
    networks_in,
    plan_fits,
)
from os2e.inference.settings import View
from os2e.networks.heads import Head
from os2e.networks.tensors import save_modules
from os2e.transfer.checkpoints import Checkpoint
from os2e.transfer.crops import cached_crops, random_crops
from os2e.transfer.history import HISTORY, History
from os2e.transfer.ranks import rank_and_count
from os2e.transfer.regimes import REGIMES, Supplies
from os2e.transfer.settings import Regime
from os2e.transfer.training import Examples, finetune

_MAX_WATCHED = 256
"""Validation photos behind the loss curve, which is for people: it decides nothing."""


def write_fits(
    supplies: Supplies,
    regime: Regime,
    views: Sequence[View],
    folder: Path,
    *,
    weight: float,
    learning_rate: float,
    checkpoints: Path,
) -> None:
    """Write each fit's network, and the history of the first. `views` are the response views."""
    engine, settings, pack = supplies.engine, supplies.settings, Pack(supplies.folders["photos"])
    labels, cached = pack.labels(), cached_views(supplies.folders["responses"], views)
    if settings.crops == "cached":
        crops = cached_crops(engine, list(cached.values()))
    else:
        crops = random_crops(engine, pack)
    watched = np.random.default_rng(0).permutation(pack.rows("val"))[:_MAX_WATCHED]

    def validation_loss(network: Readout) -> float:
        one_crop = [views[0]._replace(grid=1)]
        with progress.watched_by(None):
            scores = joined(engine.read_pack(pack, watched, one_crop, {"": network}, cached=cached))
        return float(-log_of(scores[""][np.arange(len(watched)), 0, labels[watched]]).mean())

    folds = judging(deal_folds(pack, supplies.seed), settings.folds)
    fits = plan_fits(pack, folds, folder, refit=settings.refit)
    for index, (fit, rows) in enumerate(fits.items()):
        top, head = copy.deepcopy(engine.top), _first_head(supplies, fit, len(pack.events))
        auxiliary = REGIMES[regime](supplies, weight)
        validate = partial(validation_loss, Readout(top, head.probabilities))
        with progress.part(index, len(fits)):
            curves = finetune(
                top,
                head,
                Examples(crops, rows, labels[rows]),
                auxiliary,
                settings,
                learning_rate=learning_rate,
                seed=supplies.seed,
                validate=validate if fit == HELD_OUT and len(watched) else None,
                checkpoint=Checkpoint(checkpoints / f"{fit}.pt"),
            )
        if rank_and_count()[0] > 0:  # every rank holds the same network
            continue
        if fit not in (HELD_OUT, FINAL):  # it never ships, and half the bytes judge as well
            for parameter in top.parameters():
                parameter.data = parameter.data.half()
        save_modules(network_path(folder, fit, regime), top=top, head=head)
        if fit == HELD_OUT:
            concepts = len(auxiliary.head.weight) if auxiliary else 0
            History(curves=curves, auxiliary_concepts=concepts).save(folder / HISTORY)


def _first_head(supplies: Supplies, fit: str, events: int) -> Head:
    if supplies.settings.head == "softened":
        softened = networks_in(supplies.folders["probe"], SOFTENED)
        return supplies.engine.load_network(softened[fit])[1]
    if supplies.settings.head == "probe":
        probes = networks_in(supplies.folders["probe"], fit)
        return supplies.engine.load_network(probes.get(NAMED_PROBE, probes[PROBE]))[1]
    shape = events, supplies.source.head.weight.shape[1]
    weight = 0.01 * torch.randn(shape, generator=torch.Generator().manual_seed(supplies.seed))
    return Head(weight, torch.zeros(events), unit=False).to(supplies.engine.device)
