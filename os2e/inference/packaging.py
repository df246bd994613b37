"""Get a fusion ready to ship: calibrate it, and try its shortcuts on the held-out photos."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np

from os2e import progress
from os2e.arrays import IntArray
from os2e.data.pack import Pack
from os2e.inference import members
from os2e.inference.bundle import Shortcuts, Trial
from os2e.inference.calibration import balanced_accuracy
from os2e.inference.engine import Engine, open_engine
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.inference.readings import Reading
from os2e.inference.rejection import fit_rejection
from os2e.inference.routes import Route
from os2e.inference.scoring import Sitting, score
from os2e.inference.settings import InferenceSettings, PackageSettings, View
from os2e.inference.trials import MIN_PHOTOS, Judge
from os2e.inference.weighing import lean_fusion, probes_of
from os2e.networks import int8
from os2e.networks.settings import TrainedBlocks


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

    def shortcuts(self, full: Route) -> tuple[Shortcuts, dict[str, int8.Calibration]]:
        """The shortcuts that hold together, and the calibration of the streams in 8 bits."""
        glance = self._glance(full.fusion)
        wanted = () if self.inference.exact else self.settings.shortcuts
        if len(self.rows) < MIN_PHOTOS:
            return Shortcuts(glance=glance), {}
        reading, scores = self.held_out, self.held_out.scores
        floor = max(balanced_accuracy(p.logits(scores), self.labels) for p in probes_of(scores))
        judge = Judge(full.fusion.probabilities(scores), self.labels, floor)
        trials: list[Trial] = []
        ranges: dict[str, int8.Calibration] = {}
        pooled, sure = [], None

        def holds(shortcut: str, stream: str, engine: Engine) -> bool:
            nonlocal reading
            tried = self._read_again(reading, stream, engine, full.fusion)
            probabilities = full.fusion.probabilities(tried.scores)
            trials.append(judge.trial(f"{shortcut} {stream}", probabilities))
            reading = tried if trials[-1].kept else reading
            return trials[-1].kept

        try_int8 = "int8" in wanted and int8.is_available()
        try_pooling = "pooled-crops" in wanted and self.inference.views.grid > 1
        streams = full.fusion.streams if try_int8 or try_pooling else []
        for index, stream in enumerate(streams):
            engine, _ = open_engine(*self.sources[stream], "cpu" if try_int8 else "auto")
            with progress.part(index, len(streams)):
                if try_int8 and int8.supports(engine.frozen):
                    measured = self._ranges(engine, full.fusion)
                    if holds("int8", stream, quick := engine.in_int8(measured)):
                        engine, ranges[stream] = quick, measured
                can_pool = try_pooling and engine.convolutional
                if can_pool and holds("pooled crops", stream, engine.pooling()):
                    pooled.append(stream)
        if glance and "early-exit" in wanted:
            sure, trial = judge.earliest_exit(full, glance, reading)
            trials.append(trial)
        kept = Shortcuts(int8=list(ranges), pooled=pooled, glance=glance, sure=sure, trials=trials)
        return kept, ranges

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

    def _ranges(self, engine: Engine, fusion: Fusion) -> int8.Calibration:
        rows = np.random.default_rng(0).permutation(self.pack.rows("train"))
        photos = [self.pack.pixels[row] for row in rows[: int8.CALIBRATION_PHOTOS]]
        return engine.measure_ranges(photos, self._views(fusion))

    def _read_again(self, reading: Reading, stream: str, engine: Engine, fusion: Fusion) -> Reading:
        """`reading`, with all that the fusion uses of one stream as `engine` gives it."""
        sittings, places = [], self._places(fusion)
        for fold in np.unique(reading.folds).tolist():
            found = members.networks_of(self.networks, members.fit_without(fold))
            own = {member: found[member] for member in fusion.members_of(stream)}
            sittings.append(Sitting(fold, self.rows[reading.folds == fold], own))
        new, rows = score(engine, self.pack, sittings, self._views(fusion), features=True)
        new = new[np.argsort(rows)]
        scores, features = dict(reading.scores), dict(reading.features)
        for old, fresh in ((scores, new.scores), (features, new.features)):
            for name, values in fresh.items():
                old[name] = old[name].copy()
                old[name][:, places] = values
        return replace(reading, scores=scores, features=features)

    def _views(self, fusion: Fusion) -> list[View]:
        return [self.inference.views.all[place] for place in self._places(fusion)]

    def _places(self, fusion: Fusion) -> list[int]:
        return fusion.places(self.inference.views.all)
