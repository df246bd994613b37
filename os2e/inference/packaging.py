"""Get a fusion ready to ship: calibrate it, and try its shortcuts on the held-out photos."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import torch

from os2e import progress
from os2e.arrays import FloatArray, IntArray
from os2e.data.pack import Pack
from os2e.inference import members, views
from os2e.inference.bundle import Shortcuts, Trial
from os2e.inference.calibration import balanced_accuracy
from os2e.inference.engine import Engine, open_engine
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.inference.readings import Reading
from os2e.inference.rejection import fit_rejection
from os2e.inference.routes import Route
from os2e.inference.scoring import Sitting, score
from os2e.inference.settings import InferenceSettings, PackageSettings
from os2e.inference.trials import MIN_PHOTOS, Judge
from os2e.inference.weighing import lean_fusion, probes_of
from os2e.networks import int8
from os2e.networks.settings import TrainedBlocks

Ranges = dict[str, FloatArray]
_CALIBRATION_CROPS = 64


@dataclass(frozen=True)
class Packaging:
    settings: PackageSettings
    inference: InferenceSettings
    ridge: float
    pack: Pack
    rows: IntArray
    held_out: Reading
    """Of `rows`."""
    sources: Mapping[str, tuple[Path, TrainedBlocks]]
    networks: Mapping[str, Path]
    """The folders of the probe and finetune stages, by "STREAM/BRANCH"."""

    @cached_property
    def labels(self) -> IntArray:
        return self.pack.labels()[self.rows]

    def route(self, fusion: Fusion) -> Route:
        """The fusion with its temperature and its "none of these" threshold."""
        if not len(self.rows):
            return Route(fusion=fusion, rejection=None)
        if self.settings.calibrate:
            fusion = fusion.calibrated(self.held_out.scores, self.labels)
        evidence = fusion.logits(self.held_out.scores), self.held_out.affinities(fusion)
        rejection = fit_rejection(*evidence, self.labels, self.settings.keep_known)
        return Route(fusion=fusion, rejection=rejection)

    def shortcuts(self, full: Route) -> tuple[Shortcuts, dict[str, Ranges]]:
        """The shortcuts that hold together, and the calibration of the streams in 8 bits."""
        glance = self._glance(full.fusion)
        wanted = () if self.inference.exact else self.settings.shortcuts
        if len(self.rows) < MIN_PHOTOS:
            return Shortcuts(glance=glance), {}
        reading, scores = self.held_out, self.held_out.scores
        floor = max(balanced_accuracy(p.logits(scores), self.labels) for p in probes_of(scores))
        judge = Judge(full.fusion.probabilities(scores), self.labels, floor)
        trials: list[Trial] = []
        kept, sure = {}, None

        streams = full.fusion.streams if "int8" in wanted and int8.is_available() else []
        for index, stream in enumerate(streams):
            engine, _ = open_engine(*self.sources[stream], "cpu")
            if int8.supports(engine.frozen):
                ranges = self._ranges(engine, full.fusion)
                with progress.part(index, len(streams)):
                    tried = self._read_again(reading, stream, engine.in_int8(ranges), full.fusion)
                trials.append(
                    judge.trial(f"int8 {stream}", full.fusion.probabilities(tried.scores))
                )
                if trials[-1].kept:
                    reading, kept[stream] = tried, ranges
        if glance and "early-exit" in wanted:
            sure, trial = judge.earliest_exit(full, glance, reading)
            trials.append(trial)
        return Shortcuts(int8=list(kept), glance=glance, sure=sure, trials=trials), kept

    def _glance(self, fusion: Fusion) -> Route | None:
        """The best of the fusion's views and streams by itself; without photos, the first."""
        pairs = list(product(fusion.streams, self._places(fusion)))
        if len(pairs) == 1:
            return None
        if not len(self.rows):
            return self.route(equal_fusion(fusion.members_of(pairs[0][0]), [pairs[0][1]]))
        scores = self.held_out.scores
        alone = (
            lean_fusion(
                {m: scores[m] for m in fusion.members_of(stream)}, self.labels, self.ridge, [at]
            )
            for stream, at in pairs
        )
        return self.route(min(alone, key=lambda each: each.loss).fusion)

    def _ranges(self, engine: Engine, fusion: Fusion) -> Ranges:
        """From one crop each of some training photos."""
        rng, all_views = np.random.default_rng(0), self.inference.views.all
        crops = [
            rng.choice(
                views.crops(self.pack.pixels[row], all_views[rng.choice(self._places(fusion))])
            )
            for row in rng.permutation(self.pack.rows("train"))[:_CALIBRATION_CROPS]
        ]
        found = int8.measure_ranges(engine.frozen, torch.from_numpy(np.stack(crops)).split(16))
        return {layer: extremes.numpy() for layer, extremes in found.items()}

    def _read_again(self, reading: Reading, stream: str, engine: Engine, fusion: Fusion) -> Reading:
        """`reading`, with all that the fusion uses of one stream as `engine` gives it."""
        sittings, places = [], self._places(fusion)
        for fold in np.unique(reading.folds).tolist():
            found = members.networks_of(self.networks, members.fit_without(fold))
            own = {member: found[member] for member in fusion.members_of(stream)}
            sittings.append(Sitting(fold, self.rows[reading.folds == fold], own))
        chosen = [self.inference.views.all[place] for place in places]
        new, rows = score(engine, self.pack, sittings, chosen, features=True)
        new = new[np.argsort(rows)]
        scores, features = dict(reading.scores), dict(reading.features)
        for old, fresh in ((scores, new.scores), (features, new.features)):
            for name, values in fresh.items():
                old[name] = old[name].copy()
                old[name][:, places] = values
        return replace(reading, scores=scores, features=features)

    def _places(self, fusion: Fusion) -> list[int]:
        return fusion.places(self.inference.views.all)
