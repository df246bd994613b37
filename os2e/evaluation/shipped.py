"""Put the test photos through the path that `predict` takes on this machine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from os2e import progress
from os2e.data.pack import Pack
from os2e.inference.readings import Reading
from os2e.inference.routes import Cascade, Verdicts

_CHECKED_PHOTOS = 4
_TOLERANCE = 0.1
"""Mixed precision moves a probability by a few hundredths; a wrong network, by far more."""


def shipped_verdicts(bundle: Path, device: str, pack: Pack, stored: Reading) -> dict[str, Verdicts]:
    """By "default" and with "fast". The `stored` reading serves, unless a trunk takes shortcuts."""
    from os2e.inference.ensemble import Ensemble
    from os2e.networks.devices import crops_per_pass, pick_device

    ensemble, rows = Ensemble(bundle, pick_device(device)), pack.rows("test")
    default, fast = ensemble.manifest.cascade(), ensemble.manifest.cascade(fast=True)
    if ensemble.int8 or ensemble.manifest.shortcuts.pooled:
        size = crops_per_pass(ensemble.device)
        readings = (
            ensemble.read([pack.pixels[row] for row in rows[start : start + size]], default)
            for start in progress.tracked(range(0, len(rows), size))
        )
        usual, glanced = zip(
            *((default.verdicts(r), fast.verdicts(r)) for r in readings), strict=True
        )
        return {"default": _joined(usual), "fast": _joined(glanced)}

    places = np.linspace(0, len(rows) - 1, _CHECKED_PHOTOS).astype(int)
    fresh = ensemble.read([pack.pixels[row] for row in rows[places]], Cascade(default.full))
    stored, fusion = replace(stored, prototypes=fresh.prototypes), default.full.fusion
    gap = np.abs(fusion.probabilities(fresh.scores) - fusion.probabilities(stored[places].scores))
    if not gap.max() < _TOLERANCE:
        raise RuntimeError(f"the bundle's probabilities differ from the stored by {gap.max():.3f}")
    return {"default": default.verdicts(stored), "fast": fast.verdicts(stored)}


def _joined(parts: Sequence[Verdicts]) -> Verdicts:
    return Verdicts(*map(np.concatenate, zip(*parts, strict=True)))
