"""A stream's members that leave the source network as it is."""

from pathlib import Path

import numpy as np
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from os2e.arrays import FloatArray, IntArray
from os2e.backbones.heads import Head
from os2e.backbones.tensors import save_modules
from os2e.data.dataset import Dataset
from os2e.data.folds import NEVER, deal_folds, judging
from os2e.parallel import ahead
from os2e.transfer import members
from os2e.transfer.calibration import fit_temperature
from os2e.transfer.discriminant import centred_zero_shot, fit_discriminant
from os2e.transfer.probe import Linear, fit_probe, tune_probe


@threadpool_limits.wrap(limits=1, user_api="blas")  # the fits share the cores instead
def write_frozen_heads(
    features: FloatArray,
    dataset: Dataset,
    names: FloatArray | None,
    folder: Path,
    *,
    folds: int,
    refit: bool,
    softened: bool,
    seed: int,
) -> None:
    """Write the probe, the discriminant and, given the events' zero-shot weights, three more.

    With `softened`, also write the head that each fit's fine-tuning starts from.
    """
    labels, events, seen = dataset.labels(), len(dataset.events), dataset.rows("train", "val")
    dealt = deal_folds(dataset, seed)
    plain, named = tune_probe(features[seen], labels[seen], dealt[seen], names)

    def fitted(rows: IntArray) -> dict[str, Linear]:
        photos = features[rows], labels[rows]
        heads = {
            members.PROBE: fit_probe(*photos, events, plain, None),
            members.DISCRIMINANT: fit_discriminant(*photos),
        }
        if names is not None:
            heads[members.ZERO_SHOT] = Linear(names, np.zeros(events))
            heads[members.CENTRED_ZERO_SHOT] = centred_zero_shot(*photos, names)
            heads[members.NAMED_PROBE] = fit_probe(*photos, events, named, names)
        return heads

    plan = members.plan_fits(dataset, judging(dealt, folds), folder, refit=refit)
    fits = dict(zip(plan, ahead(fitted, plan.values()), strict=True))
    temperature = _temperature(fits, members.held_out_rows(folder), features, labels)
    best = members.PROBE if names is None else members.NAMED_PROBE
    for fit, heads in fits.items():
        heads[members.DISCRIMINANT] = heads[members.DISCRIMINANT].times(1 / temperature)
        for kind, linear in heads.items():
            save_modules(members.network_path(folder, fit, kind), head=Head(*linear, unit=True))
        if softened:  # a probe that fits its photos already would leave the trunk nothing to learn
            prior = heads.get(members.CENTRED_ZERO_SHOT, heads[best])
            prior = prior.times(named.prior_weight / named.temperature)
            halfway = Head(
                *((a + b) / 2 for a, b in zip(prior, heads[best], strict=True)), unit=True
            )
            save_modules(members.network_path(folder, members.SOFTENED, fit), head=halfway)

    # Second opinions on the training labels, for the report.
    logits = np.zeros((len(seen), events), dtype=np.float32)
    for fold in {*dealt[seen].tolist()} - {NEVER}:
        held, done = dealt[seen] == fold, fits.get(members.fit_without(fold))
        rest = features[seen[~held]], labels[seen[~held]]
        probe = done[best] if done else fit_probe(*rest, events, named, names)
        logits[held] = probe.logits(features[seen[held]])
    np.save(folder / "out-of-fold.npy", softmax(logits, axis=1))


def _temperature(
    fits: dict[str, dict[str, Linear]],
    held_out: dict[int, IntArray],
    features: FloatArray,
    labels: IntArray,
) -> float:
    """The discriminant's, from the photos that each fit held out."""
    if not held_out:
        return 1.0
    logits = [
        fits[members.fit_without(fold)][members.DISCRIMINANT].logits(features[rows])
        for fold, rows in held_out.items()
    ]
    return fit_temperature(np.concatenate(logits), labels[np.concatenate([*held_out.values()])])[0]
