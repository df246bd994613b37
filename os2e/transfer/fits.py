"""Fine-tune once without each held-out fold, so that it can judge, and once more to ship."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import torch

from os2e import progress
from os2e.backbones.engine import Readout
from os2e.backbones.heads import Head
from os2e.backbones.tensors import save_modules
from os2e.data.folds import deal_folds, judging
from os2e.transfer.calibration import log_of, loses_less
from os2e.transfer.checkpoints import Checkpoint
from os2e.transfer.history import HISTORY, History
from os2e.transfer.members import (
    FINAL,
    HELD_OUT,
    NAMED_PROBE,
    PROBE,
    SOFTENED,
    network_path,
    networks_in,
    plan_fits,
)
from os2e.transfer.ranks import agreed, rank_and_count
from os2e.transfer.regimes import REGIMES, TrainingContext
from os2e.transfer.settings import Regime
from os2e.transfer.training import Examples, finetune

_MAX_WATCHED = 256
"""Validation photos behind the loss curve, which is for people: it decides nothing."""


def write_fits(
    context: TrainingContext,
    regime: Regime,
    folder: Path,
    *,
    weight: float,
    learning_rate: float,
    checkpoints: Path,
) -> None:
    """Write each fit's network, and the history of the first, which may be the only one."""
    engine, settings, (dataset, photos) = context.engine, context.settings, context.events
    labels, crops = dataset.labels(), context.crops(photos, context.views)
    watched = np.random.default_rng(0).permutation(dataset.rows("val"))[:_MAX_WATCHED]

    def validation_loss(network: Readout) -> float:
        one_crop = [context.views[0]._replace(grid=1)]
        with progress.watched_by(None):
            scores = photos.read_views(engine, watched, one_crop, {"": network})
        return float(-log_of(scores[""][np.arange(len(watched)), 0, labels[watched]]).mean())

    def passes_trial(network: Readout) -> bool:
        if not (settings.trial and context.probe and len(rows := dataset.rows("val"))):
            return True
        probe = engine.member(_best_probe(context.probe, HELD_OUT))
        with progress.watched_by(None):
            tuned, frozen = (
                log_of(photos.read_views(engine, rows, context.views, {"": each})[""].mean(axis=1))
                for each in (network, probe)
            )
        return loses_less((tuned + frozen) / 2, frozen, labels[rows])

    folds = judging(deal_folds(dataset, context.seed), settings.folds)
    fits = plan_fits(dataset, folds, folder, refit=settings.refit)
    for index, (fit, rows) in enumerate(fits.items()):
        top, head = copy.deepcopy(engine.top), _first_head(context, fit, len(dataset.events))
        auxiliary = REGIMES[regime](context, weight)
        validate = partial(validation_loss, Readout(top, head.probabilities))
        with progress.part(index, len(fits)):
            curves = finetune(
                top,
                head,
                Examples(crops, rows, labels[rows]),
                auxiliary,
                settings,
                learning_rate=learning_rate,
                seed=context.seed,
                validate=validate if fit == HELD_OUT and len(watched) else None,
                checkpoint=Checkpoint(checkpoints / f"{fit}.pt"),
            )
        stops = fit == HELD_OUT and not agreed(passes_trial(Readout(top, head.probabilities)))
        is_first_rank = rank_and_count()[0] == 0  # every rank holds the same network
        if fit not in (HELD_OUT, FINAL):  # it never ships, and half the bytes judge as well
            for parameter in top.parameters():
                parameter.data = parameter.data.half()
        if is_first_rank:
            save_modules(network_path(folder, fit, regime), top=top, head=head)
        if is_first_rank and fit == HELD_OUT:
            History(
                curves=curves,
                auxiliary_concepts=len(auxiliary.head.weight) if auxiliary else 0,
                stopped=stops,
            ).save(folder / HISTORY)
        if stops:
            plan_fits(dataset, judging(folds, 1), folder, refit=False)
            return


def _best_probe(probe: Path, fit: str) -> Path:
    probes = networks_in(probe, fit)
    return probes.get(NAMED_PROBE, probes[PROBE])


def _first_head(context: TrainingContext, fit: str, events: int) -> Head:
    if context.probe and context.settings.head == "softened":
        softened = networks_in(context.probe, SOFTENED)
        return context.engine.load_network(softened[fit])[1]
    if context.probe and context.settings.head == "probe":
        return context.engine.load_network(_best_probe(context.probe, fit))[1]
    shape = events, context.engine.head.weight.shape[1]
    weight = 0.01 * torch.randn(shape, generator=torch.Generator().manual_seed(context.seed))
    return Head(weight, torch.zeros(events), unit=False).to(context.engine.device)
