"""A stream's members that leave the source network as it is."""

from pathlib import Path

import numpy as np
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from os2e.arrays import FloatArray
from os2e.backbones.heads import Head
from os2e.backbones.tensors import save_modules
from os2e.data.dataset import Dataset
from os2e.data.folds import deal_folds, judging
from os2e.transfer.members import NAMED_PROBE, PROBE, SOFTENED, ZERO_SHOT, network_path, plan_fits
from os2e.transfer.probe import Linear, fit_probe, out_of_fold, tune_probe


@threadpool_limits.wrap(limits=1, user_api="blas")  # numpy's and scipy's pools fight each other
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
    """Write the probe and, given the events' zero-shot weights, zero-shot and the named probe.

    With `softened`, also write the head that each fit's fine-tuning starts from.
    """
    labels, events, seen = dataset.labels(), len(dataset.events), dataset.rows("train", "val")
    dealt = deal_folds(dataset, seed)
    plain, named = tune_probe(features[seen], labels[seen], dealt[seen], names)
    for fit, rows in plan_fits(dataset, judging(dealt, folds), folder, refit=refit).items():
        heads = {PROBE: fit_probe(features[rows], labels[rows], events, plain, None)}
        if names is not None:
            heads[ZERO_SHOT] = Linear(names, np.zeros(events))
            heads[NAMED_PROBE] = fit_probe(features[rows], labels[rows], events, named, names)
        for kind, linear in heads.items():
            save_modules(network_path(folder, fit, kind), head=Head(*linear, unit=True))
        if softened:  # a probe that fits its photos already would leave the trunk nothing to learn
            half = named._replace(learnt_share=0.5)
            linear = fit_probe(features[rows], labels[rows], events, half, names)
            save_modules(network_path(folder, SOFTENED, fit), head=Head(*linear, unit=True))

    # Second opinions on the training labels, for the report.
    logits = out_of_fold(features[seen], labels[seen], dealt[seen], events, named, names)
    np.save(folder / "out-of-fold.npy", softmax(logits, axis=1).astype(np.float32))
