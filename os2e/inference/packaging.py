"""Get a fusion ready to ship: calibrate it, and try its shortcuts on the held-out photos."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from os2e import progress
from os2e.arrays import IntArray
from os2e.backbones.engine import Engine
from os2e.features.stored_photos import StoredPhotos
from os2e.inference.ensemble_weights import lean_fusion, probes_of
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.inference.paths import InferencePath
from os2e.inference.recogniser_bundle import Shortcuts
from os2e.inference.rejection import fit_rejection
from os2e.inference.scoring import FoldBatch, score
from os2e.inference.settings import InferenceSettings, PackageSettings
from os2e.inference.trials import MIN_PHOTOS, Validator
from os2e.inference.view_scores import ViewScores
from os2e.transfer import members
from os2e.transfer.calibration import balanced_accuracy


@dataclass(frozen=True)
class Packaging:
    """The held-out photos' scores, and the decisions that are made on them."""

    settings: PackageSettings
    inference: InferenceSettings
    ridge: float
    held_out: ViewScores
    labels: IntArray
    """Of the held-out photos."""
    open_stream: Callable[[str], tuple[Engine, StoredPhotos]]
    networks: Mapping[str, members.Networks]
    """By "STREAM/BRANCH"."""

    def calibrated(self, fusion: Fusion) -> InferencePath:
        """The fusion with its temperature and its "none of these" threshold."""
        if not len(self.labels):
            return InferencePath(fusion=fusion, rejection=None)
        if self.settings.calibrate:
            fusion = fusion.calibrated(self.held_out.scores, self.labels)
        evidence = fusion.logits(self.held_out.scores), self.held_out.affinities(fusion)
        rejection = fit_rejection(*evidence, self.labels, self.settings.keep_known)
        return InferencePath(fusion=fusion, rejection=rejection)

    def shortcuts(self, full: InferencePath) -> Shortcuts:
        """The pooled crops and the early exit that pass their trials, each on top of the last."""
        early, held_out = self._early_exit(full.fusion), self.held_out
        wanted = () if self.inference.exact else self.settings.shortcuts
        if len(self.labels) < MIN_PHOTOS:
            return Shortcuts(early_exit=early)
        scores = held_out.scores
        floor = max(balanced_accuracy(p.logits(scores), self.labels) for p in probes_of(scores))
        validator = Validator(full.fusion.probabilities(scores), self.labels, floor)
        trials, pooled, threshold = [], list[str](), None
        streams = full.fusion.streams * ("pooled-crops" in wanted and self.inference.views.grid > 1)
        for index, stream in enumerate(streams):
            with progress.part(index, len(streams)):
                if not (found := self._with_pooled_crops(stream, full.fusion)):
                    continue
            tried = ViewScores.merged([held_out, found])
            probabilities = full.fusion.probabilities(tried.scores)
            trials.append(validator.trial(f"pooled crops {stream}", probabilities))
            if trials[-1].kept:
                held_out, pooled = tried, [*pooled, stream]
        if early and "early-exit" in wanted:
            threshold, trial = validator.earliest_exit(full, early, held_out)
            trials.append(trial)
        return Shortcuts(pooled=pooled, early_exit=early, exit_threshold=threshold, trials=trials)

    def _early_exit(self, fusion: Fusion) -> InferencePath | None:
        """The best of the fusion's views and streams by itself; without photos, the first."""
        pairs = list(product(fusion.streams, fusion.places(self.inference.views.all)))
        if len(pairs) == 1:
            return None
        if not len(self.labels):
            return self.calibrated(equal_fusion(fusion.members_of(pairs[0][0]), [pairs[0][1]]))
        scores = self.held_out.scores
        alone = (
            lean_fusion({m: scores[m] for m in fusion.members_of(s)}, self.labels, self.ridge, [at])
            for s, at in pairs
        )
        return self.calibrated(min(alone, key=lambda each: each.loss).fusion)

    def _with_pooled_crops(self, stream: str, fusion: Fusion) -> ViewScores | None:
        """The held-out photos scored again by one stream, unless it is not convolutional."""
        (engine, photos), batches = self.open_stream(stream), []
        if not engine.convolutional:
            return None
        for fold in np.unique(self.held_out.folds).tolist():
            found = members.networks_of(self.networks, members.fit_without(fold))
            own = {m: found[m] for m in (*fusion.members_of(stream), f"{stream}/{members.PROBE}")}
            batches.append(FoldBatch(fold, self.held_out.rows[self.held_out.folds == fold], own))
        return score(engine.pooling(), photos, batches, self.inference.views.all)
