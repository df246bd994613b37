"""A *member* is one event classifier of one stream, named "STREAM/KIND".

It is fitted once without each held-out fold of photos, and once more to ship.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NewType

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.data.dataset import Dataset
from os2e.data.folds import NEVER

PROBE, ZERO_SHOT, NAMED_PROBE = "probe", "zero-shot", "named-probe"
DISCRIMINANT, CENTRED_ZERO_SHOT = "discriminant", "centred-zero-shot"
FROZEN_KINDS = (PROBE, DISCRIMINANT, ZERO_SHOT, CENTRED_ZERO_SHOT, NAMED_PROBE)
"""Heads on the source network as it is. The other kinds are the fine-tuning regimes."""

HELD_OUT, FINAL = "held-out", "final"
"""The fit that never saw the validation photos, and the one that ships."""
SOFTENED = "softened"
"""The folder of the heads that fine-tuning starts from, by fit. They are not members."""
_FOLDS = "folds.npy"

Networks = NewType("Networks", Path)
"""The folder of a branch's networks, with a sub-folder for each fit."""
Scores = dict[str, FloatArray]
"""Each member's probabilities: (photos, views, events). A view that was not run holds NaN."""


def views_run(values: FloatArray) -> list[int]:
    """The views of (photos, views, values) that were run on every photo."""
    return list(np.flatnonzero(~np.isnan(values[:, :, 0]).any(axis=0)).tolist())


def mean_over_views(values: FloatArray, views: Sequence[int] | None = None) -> FloatArray:
    """(photos, views, values) -> (photos, values), over those of these views that were run."""
    chosen = [view for view in views_run(values) if not views or view in views]
    return np.asarray(values[:, chosen].mean(axis=1, dtype=np.float32))


def stream_of(member: str) -> str:
    """The STREAM of "STREAM/KIND"."""
    return member.partition("/")[0]


def kind_of(member: str) -> str:
    """The KIND of "STREAM/KIND"."""
    return member.partition("/")[2]


def fit_without(fold: int) -> str:
    """The name of the fit that holds this fold out."""
    return f"{HELD_OUT}-{fold + 1}" if fold else HELD_OUT


def plan_fits(
    dataset: Dataset, folds: IntArray, folder: Path, *, refit: bool
) -> dict[str, IntArray]:
    """The rows that each fit trains on. `folds` is noted in `folder`, where their networks go."""
    np.save(folder / _FOLDS, folds)
    seen = dataset.rows("train", "val")
    held = {0, *folds.tolist()} - {NEVER}
    fits = {fit_without(fold): seen[folds[seen] != fold] for fold in sorted(held)}
    return fits | ({FINAL: seen} if refit and len(dataset.rows("val")) else {})


def held_out_rows(folder: Path) -> dict[int, IntArray]:
    """By fold, the rows that a stage's fits held out."""
    folds = np.load(folder / _FOLDS)
    return {fold: np.flatnonzero(folds == fold) for fold in sorted({*folds.tolist()} - {NEVER})}


def networks_in(folder: Path, fit: str) -> dict[str, Path]:
    """A stage's networks by kind. Without a refit, the held-out fit is the final one."""
    chosen = folder / HELD_OUT if fit == FINAL and not (folder / fit).is_dir() else folder / fit
    return {path.stem: path for path in sorted(chosen.glob("*.safetensors"))}


def networks_of(branches: Mapping[str, Path], fit: str) -> dict[str, Path]:
    """Each member's network, from the stage folders of branches "STREAM/BRANCH"."""
    return {
        f"{stream_of(branch)}/{kind}": path
        for branch, folder in branches.items()
        for kind, path in networks_in(folder, fit).items()
    }


def network_path(folder: Path, fit: str, kind: str) -> Path:
    """Where to write one fit's network of this kind."""
    (folder / fit).mkdir(exist_ok=True)
    return folder / fit / f"{kind}.safetensors"
