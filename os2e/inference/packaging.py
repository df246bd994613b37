"""Get a fusion ready to ship: calibrate it, and try its shortcuts on the held-out photos."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from os2e import progress
from os2e.arrays import IntArray
from os2e.backbones.card import SourceCard
from os2e.backbones.engine import Engine
from os2e.features.stored_photos import StoredPhotos
from os2e.inference.ensemble_weights import lean_fusion, probes_of
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.inference.paths import InferencePath
from os2e.inference.recogniser_bundle import Shortcuts
from os2e.inference.rejection import FAR_OFF, fit_rejection
from os2e.inference.scoring import FoldBatch, score
from os2e.inference.settings import InferenceSettings, PackageSettings
from os2e.inference.trials import MIN_PHOTOS, Validator
from os2e.inference.view_scores import ViewScores
from os2e.transfer import members
from os2e.transfer.calibration import balanced_accuracy

_TELLING_NAMES = 0.5
"""How much of the model's lead over chance zero-shot must have, for the names to mean anything."""
_FIT_TO_EXIT = 0.9
"""How much of the best single pass's accuracy a cheaper one must have, to be the early exit."""


@dataclass(frozen=True)
class Packaging:
    """The held-out photos' scores, and the decisions that are made on them."""

    settings: PackageSettings
    inference: InferenceSettings
    ridge: float
    held_out: ViewScores
    labels: IntArray
    """Of the held-out photos."""
    cards: Mapping[str, SourceCard]
    views: Mapping[str, list[int]]
    """The places of the inference views that each stream sees."""
    open_stream: Callable[[str], tuple[Engine, StoredPhotos]]
    networks: Mapping[str, members.Networks]
    """By "STREAM/BRANCH"."""

    def calibrated(self, fusion: Fusion) -> InferencePath:
        """The fusion with its temperature and its "none of these" threshold."""
        if not len(self.labels):
            return InferencePath(fusion=fusion, rejection=None)
        if self.settings.calibrate:
            fusion = fusion.calibrated(self.held_out.scores, self.labels)
        named = [stream for stream in fusion.streams if self._has_telling_names(stream, fusion)]
        known_scale = all(self.cards[stream].built_in_words for stream in fusion.streams)
        rejection = fit_rejection(
            self.held_out.cues(fusion),
            self.settings.keep_known,
            named=named,
            ceiling=FAR_OFF if known_scale else np.inf,
        )
        return InferencePath(fusion=fusion, rejection=rejection)

    def shortcuts(self, full: InferencePath) -> Shortcuts:
        """The pooled crops and the early exit that pass their trials, each on top of the last."""
        early, held_out = self._early_exit(full.fusion), self.held_out
        wanted = () if self.inference.exact else self.settings.shortcuts
        if len(self.labels) < MIN_PHOTOS:
            return Shortcuts(early_exit=early)
        floor = max(map(self._accuracy, probes_of(held_out.scores)))
        exact = full.fusion.probabilities(held_out.scores)
        validator = Validator(exact, self.labels, floor, self.settings.max_shortcut_loss)
        trials, pooled, rule = [], list[str](), None
        streams = full.fusion.streams * ("pooled-crops" in wanted and self.inference.views.grid > 1)
        for index, stream in enumerate(streams):
            with progress.part(index, len(streams)):
                if not (found := self._with_pooled_crops(stream)):
                    continue
            tried = ViewScores.merged([held_out, found])
            probabilities = full.fusion.probabilities(tried.scores)
            trials.append(validator.trial(f"pooled crops {stream}", probabilities))
            if trials[-1].kept:
                held_out, pooled = tried, [*pooled, stream]
        if early and "early-exit" in wanted:
            rule, trial = validator.earliest_exit(full, early, held_out)
            trials.append(trial)
        return Shortcuts(pooled=pooled, early_exit=early, exit_rule=rule, trials=trials)

    def _accuracy(self, fusion: Fusion) -> float:
        return balanced_accuracy(fusion.logits(self.held_out.scores), self.labels)

    def _has_telling_names(self, stream: str, fusion: Fusion) -> bool:
        if (zero_shot := f"{stream}/{members.ZERO_SHOT}") not in self.held_out.scores:
            return False
        chance = 1 / self.held_out.scores[zero_shot].shape[-1]
        lead = self._accuracy(equal_fusion([zero_shot])) - chance
        return bool(lead > _TELLING_NAMES * max(self._accuracy(fusion) - chance, 0))

    def _early_exit(self, fusion: Fusion) -> InferencePath | None:
        """The best pass of one stream on one view that costs at most half of the fusion's."""
        chosen = fusion.places(self.inference.views.all)
        passes = [(s, at) for s in fusion.streams for at in self.views[s] if at in chosen]
        if not len(self.labels):
            stream, view = min(passes, key=lambda each: self.cards[each[0]].flops)
            first = equal_fusion(fusion.members_of(stream), [view])
            return self.calibrated(first) if len(passes) > 1 else None
        alone = {
            (stream, view): lean_fusion(
                self._free_members(stream, fusion), self.labels, self.ridge, [view]
            )
            for stream, views in self.views.items()
            for view in views
            if stream not in fusion.streams or view in chosen
        }
        least = _FIT_TO_EXIT * max(self._accuracy(each.fusion) for each in alone.values())
        fit = [each for each in alone if self._accuracy(alone[each].fusion) >= least]
        budget = sum(self.cards[stream].flops for stream, _ in passes) / 2
        cheap = [each for each in fit if self.cards[each[0]].flops <= budget]
        if not (candidates := cheap or passes * (len(passes) > 1)):
            return None
        return self.calibrated(min(map(alone.__getitem__, candidates), key=lambda f: f.loss).fusion)

    def _free_members(self, stream: str, fusion: Fusion) -> members.Scores:
        """The scores of a stream's members that are frozen, or that ship anyway."""
        return {
            member: scores
            for member, scores in self.held_out.scores.items()
            if members.stream_of(member) == stream
            and (member in fusion.weights or members.kind_of(member) in members.FROZEN_KINDS)
        }

    def _with_pooled_crops(self, stream: str) -> ViewScores | None:
        """The held-out photos scored again by one stream, unless it is not convolutional."""
        (engine, photos), batches = self.open_stream(stream), []
        if not engine.convolutional:
            return None
        for fold in np.unique(self.held_out.folds).tolist():
            found = members.networks_of(self.networks, members.fit_without(fold))
            own = {m: found[m] for m in self.held_out.scores if members.stream_of(m) == stream}
            batches.append(FoldBatch(fold, self.held_out.rows[self.held_out.folds == fold], own))
        views, places = self.inference.views.all, self.views[stream]
        scored = score(engine.pooling(), photos, batches, [views[place] for place in places])
        return scored.spread(places, len(views))
