"""A *member* is one event classifier of one stream, named "STREAM/KIND"."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.data.pack import Pack

PROBE, ZERO_SHOT, NAMED_PROBE = "probe", "zero-shot", "named-probe"
FROZEN_KINDS = (PROBE, ZERO_SHOT, NAMED_PROBE)
"""Heads on the source network as it is. The other kinds are the fine-tuning regimes."""

HELD_OUT, FINAL = "held-out", "final"
"""The fit that never saw the validation photos, and the one that ships."""

Scores = dict[str, FloatArray]
"""Each member's probabilities: (photos, views, events)."""


def stream_of(member: str) -> str:
    return member.partition("/")[0]


def kind_of(member: str) -> str:
    return member.partition("/")[2]


def fits_of(pack: Pack, *, refit: bool) -> dict[str, IntArray]:
    """The rows that each fit trains on."""
    fits = {HELD_OUT: pack.rows("train")}
    if refit and len(pack.rows("val")):
        fits[FINAL] = pack.rows("train", "val")
    return fits


def networks_in(folder: Path, fit: str) -> dict[str, Path]:
    """A stage's networks by kind. Without a refit, the held-out fit is the final one."""
    chosen = folder / fit if (folder / fit).is_dir() else folder / HELD_OUT
    return {path.stem: path for path in sorted(chosen.glob("*.safetensors"))}


def final_networks(branches: Mapping[str, Path]) -> dict[str, Path]:
    """Each member's shipped network, from the stage folders of branches "STREAM/BRANCH"."""
    return {
        f"{stream_of(branch)}/{kind}": path
        for branch, folder in branches.items()
        for kind, path in networks_in(folder, FINAL).items()
    }


def network_path(folder: Path, fit: str, kind: str) -> Path:
    (folder / fit).mkdir(exist_ok=True)
    return folder / fit / f"{kind}.safetensors"


def save_scores(folder: Path, scores: Scores, features: dict[str, FloatArray]) -> None:
    """`features` holds streams' mean source features: (photos, features)."""
    np.savez(folder / "scores.npz", allow_pickle=False, **scores)
    np.savez(folder / "features.npz", allow_pickle=False, **features)


def load_scores(folders: Iterable[Path], name: str = "scores") -> dict[str, FloatArray]:
    """The "scores" or the "features" that several folders hold, together."""
    merged: dict[str, FloatArray] = {}
    for folder in folders:
        with np.load(folder / f"{name}.npz") as arrays:
            merged.update(arrays)
    return merged
