"""The stage `infer`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from os2e.backbones.views import Ratio, ViewSettings
from os2e.components.source import SourceFolder
from os2e.concepts.responses import Responses
from os2e.data.dataset import Dataset
from os2e.data.settings import Split
from os2e.features.settings import BackboneSettings
from os2e.inference.view_scores import ViewScores
from os2e.planning.stage import FeaturesInput, Input, Stage, Workspace
from os2e.transfer import members


class Infer(Stage[ViewScores]):
    """Score held-out or test photos with one branch's networks, view by view."""

    name = component = "infer"
    fans_out = gpu = True

    source: Input[SourceFolder]
    dataset: Input[Dataset]
    responses: Input[Responses]
    features: FeaturesInput
    networks: Input[members.Networks]
    stream: str
    split: Split
    """Here "val" stands for every held-out fold."""
    views: ViewSettings
    ratios: tuple[Ratio, ...] | None
    pixels_side_px: int | None
    """Of the stored photos, if it crops those."""
    backbone: BackboneSettings

    def run(self, job: Workspace) -> ViewScores:
        """Each photo is scored by the fit that never saw it."""
        from os2e.backbones.devices import within_memory
        from os2e.backbones.engine import open_engine
        from os2e.features.stored_photos import StoredPhotos
        from os2e.inference.scoring import FoldBatch, score

        dataset, folder, testing = self.dataset.read(), self.networks.read(), self.split == "test"
        folds = {0: dataset.rows("test")} if testing else members.held_out_rows(folder)
        batches = []
        for fold, rows in folds.items():
            fit = members.FINAL if testing else members.fit_without(fold)
            if len(mine := job.shard.of(rows)):
                batches.append(
                    FoldBatch(fold, mine, members.networks_of({self.stream: folder}, fit))
                )
        engine = open_engine(self.source.read(), **dict(self.backbone))
        photos = StoredPhotos(job.features(self.features), self.stream, dataset.digests())
        own = partial(score, engine, photos, batches, self.views.limited_to(self.ratios).all)
        scored = within_memory(own, engine.device)
        return scored.spread(self.views.places_of(self.ratios), len(self.views.all))

    def joined(self, parts: Sequence[Path]) -> ViewScores:
        """All the shards' photos, in the order of their rows."""
        return ViewScores.concatenated([ViewScores.load(part) for part in parts])

    def metrics(self, output: ViewScores) -> dict[str, float]:
        """Each member's top-1 accuracy on the held-out photos. Test photos wait for `evaluate`."""
        if self.split == "test" or not len(output):
            return {"photos": len(output)}
        labels = self.dataset.read().labels()[output.rows]
        closest = {m: np.nansum(s, axis=1).argmax(axis=1) for m, s in output.scores.items()}
        return {"photos": len(output)} | {
            f"top1_accuracy/{member.partition('/')[2]}": float(np.mean(found == labels))
            for member, found in closest.items()
        }
