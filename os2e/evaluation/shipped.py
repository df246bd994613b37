"""Put the test photos through the path that `predict` takes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from os2e import progress
from os2e.backbones.devices import crops_per_pass, pick_device
from os2e.features.filling import StoredItems
from os2e.features.stored_photos import StoredPhotos
from os2e.inference.ensemble import Ensemble
from os2e.inference.paths import Cascade, Decisions, ExitRule
from os2e.inference.view_scores import ViewScores
from os2e.transfer.members import stream_of

_CHECKED_PHOTOS = 4
_TOLERANCE = 0.1
"""Mixed precision moves a probability by a few hundredths; a wrong network, by far more."""


def shipped_decisions(
    bundle: Path, device: str, test: StoredItems, tested: ViewScores
) -> dict[str, Decisions]:
    """By "default" and with "fast". The `tested` scores serve, unless the bundle pools crops."""
    ensemble, digests = Ensemble(bundle, pick_device(device)), test.dataset.digests()
    default, fast = ensemble.manifest.cascade(), ensemble.manifest.cascade(fast=True)
    photos = {s: StoredPhotos(test.features, s, digests) for s in tested.features}
    places = np.linspace(0, len(tested) - 1, _CHECKED_PHOTOS).astype(int)
    fresh = ensemble.read(photos.__getitem__, tested.rows[places], Cascade(default.full))
    if ensemble.manifest.shortcuts.pooled:
        batches = np.array_split(tested.rows, -(-len(tested) // crops_per_pass(ensemble.device)))
        both = Cascade(default.full, (fast.full, ExitRule(threshold=1)))
        scored = [
            ensemble.read(photos.__getitem__, rows, both, whole=True)
            for rows in progress.tracked(batches)
        ]
        tested = ViewScores.concatenated(scored)
    else:
        ours, theirs = (
            default.full.fusion.probabilities(s.scores) for s in (fresh, tested[places])
        )
        if not (gap := np.abs(ours - theirs).max()) < _TOLERANCE:
            raise RuntimeError(f"the bundle's probabilities differ from the stored by {gap:.3f}")
    loaded = {stream_of(member) for member in ensemble.manifest.members}
    tested = replace(tested, statistics={s: [ensemble.stream(s).statistics] for s in loaded})
    return {"default": default.decisions(tested), "fast": fast.decisions(tested)}
