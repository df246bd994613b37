"""The stage `package`."""

from dataclasses import replace

import numpy as np

from os2e.backbones.card import CARD, SourceCard, stored_words
from os2e.backbones.views import Ratio, ViewSettings
from os2e.components.source import SourceFolder
from os2e.concepts.study import Study
from os2e.data.dataset import Dataset
from os2e.features.settings import BackboneSettings
from os2e.features.stored_embeddings import mean_embeddings
from os2e.inference.bundle import BUNDLE, BundleFolder, add_source
from os2e.inference.cues import EventStatistics
from os2e.inference.fusion import Fusion
from os2e.inference.settings import InferenceSettings, PackageSettings
from os2e.inference.view_scores import ViewScores
from os2e.planning.stage import FeaturesInput, Input, Stage, Workspace
from os2e.transfer import members
from os2e.transfer.prompts import EventNames


class Package(Stage[BundleFolder]):
    """Calibrate the fused model, try its shortcuts, and write the bundle."""

    name, component = "package", "fuse"

    dataset: Input[Dataset]
    features: FeaturesInput
    fusion: Input[Fusion]
    sources: dict[str, Input[SourceFolder]]
    studies: dict[str, Input[Study]]
    names: dict[str, Input[EventNames]]
    networks: dict[str, Input[members.Networks]]
    held_out: dict[str, Input[ViewScores]]
    backbones: dict[str, BackboneSettings]
    ratios: dict[str, tuple[Ratio, ...] | None]
    package: PackageSettings
    inference: InferenceSettings
    response_views: ViewSettings
    ridge: float
    background: str | None
    short_side_px: int

    def run(self, job: Workspace) -> BundleFolder:
        """It reads neither the user's test photos nor anything made from them."""
        from os2e.backbones.engine import Engine, open_engine
        from os2e.features.stored_photos import StoredPhotos
        from os2e.inference.packaging import Packaging
        from os2e.inference.recogniser_bundle import RecogniserManifest, add_members

        dataset, stored = self.dataset.read(), job.features(self.features)
        labels, seen, digests = dataset.labels(), dataset.rows("train", "val"), dataset.digests()
        sources = {name: source.read() for name, source in self.sources.items()}
        branches = {name: folder.read() for name, folder in self.networks.items()}
        fusion = self.fusion.read()
        held_out = ViewScores.merged([b.read() for b in self.held_out.values()], fusion.weights)
        folds = range(held_out.folds.max(initial=-1) + 1)
        fits = [*(np.setdiff1d(seen, held_out.rows[held_out.folds == f]) for f in folds), seen]

        def statistics_of(stream: str) -> list[EventStatistics]:
            """Without each fold's photos, and at last with them all."""
            views = self.response_views.limited_to(self.ratios[stream]).all
            features, words = (
                mean_embeddings(stored, stream, views, digests),
                stored_words(sources[stream]),
            )
            names = self.names[stream].read().of(dataset.events) if stream in self.names else None
            return [EventStatistics.of(features[r], labels[r], words, names) for r in fits]

        def open_stream(name: str) -> tuple[Engine, StoredPhotos]:
            engine = open_engine(sources[name], **dict(self.backbones[name]))
            return engine, StoredPhotos(stored, name, digests)

        statistics = {stream: statistics_of(stream) for stream in sources}
        packaging = Packaging(
            settings=self.package,
            inference=self.inference,
            ridge=self.ridge,
            held_out=replace(held_out, statistics=statistics),
            labels=labels[held_out.rows],
            cards={name: SourceCard.load(folder / CARD) for name, folder in sources.items()},
            views={name: self.inference.views.places_of(r) for name, r in self.ratios.items()},
            open_stream=open_stream,
            networks=branches,
        )
        full, bundle = packaging.calibrated(fusion), job.output / BUNDLE
        streams = [
            add_source(
                bundle / name, source, self.backbones[name].trained_blocks, self.ratios[name]
            )
            for name, source in sources.items()
        ]
        int8 = [name for name in sources if open_stream(name)[0].can_int8]
        manifest = RecogniserManifest(
            events=dataset.events,
            streams=streams,
            background=self.background,
            short_side_px=self.short_side_px,
            inference=self.inference,
            fusion=full.fusion,
            rejection=full.rejection,
            shortcuts=packaging.shortcuts(full).model_copy(update={"int8": int8}),
        )
        networks = members.networks_of(branches, members.FINAL)
        for name in sources:
            study = self.studies.get(name)
            add_members(
                bundle / name,
                [networks[m] for m in manifest.members if members.stream_of(m) == name],
                statistics=statistics[name][-1],
                lift=study.read().lift if study else np.empty((len(dataset.events), 0)),
            )
        manifest.write(bundle)
        return BundleFolder(job.output)
