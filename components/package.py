"""The stage `package`."""

from dataclasses import replace

import numpy as np

from os2e.backbones.views import ViewSettings
from os2e.components.source import SourceFolder
from os2e.concepts.study import Study
from os2e.data.dataset import Dataset
from os2e.features.settings import BackboneSettings
from os2e.features.stored_embeddings import mean_embeddings
from os2e.inference.bundle import BUNDLE, BundleFolder, add_source
from os2e.inference.fusion import Fusion
from os2e.inference.settings import InferenceSettings, PackageSettings
from os2e.inference.view_scores import ViewScores
from os2e.planning.stage import FeaturesInput, Input, Stage, Workspace
from os2e.transfer import members
from os2e.transfer.history import HISTORY, History


class Package(Stage[BundleFolder]):
    """Calibrate the fused model, try its shortcuts, and write the bundle."""

    name, component = "package", "fuse"

    dataset: Input[Dataset]
    features: FeaturesInput
    fusion: Input[Fusion]
    sources: dict[str, Input[SourceFolder]]
    studies: dict[str, Input[Study]]
    networks: dict[str, Input[members.Networks]]
    held_out: dict[str, Input[ViewScores]]
    backbones: dict[str, BackboneSettings]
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
        from os2e.inference.rejection import event_prototypes, prototypes_by_fold

        dataset, stored = self.dataset.read(), job.features(self.features)
        labels, seen, digests = dataset.labels(), dataset.rows("train", "val"), dataset.digests()
        sources = {name: source.read() for name, source in self.sources.items()}
        branches = {name: folder.read() for name, folder in self.networks.items()}
        held_out = ViewScores.merged([branch.read() for branch in self.held_out.values()])
        folds = [
            held_out.rows[held_out.folds == f] for f in range(held_out.folds.max(initial=-1) + 1)
        ]
        features = {
            s: mean_embeddings(stored, s, self.response_views.all, digests) for s in sources
        }
        prototypes = {s: prototypes_by_fold(f, labels, seen, folds) for s, f in features.items()}

        def open_stream(name: str) -> tuple[Engine, StoredPhotos]:
            engine = open_engine(sources[name], **dict(self.backbones[name]))
            return engine, StoredPhotos(stored, name, digests)

        held_out = replace(held_out, prototypes=prototypes)
        packaging = Packaging(
            self.package,
            self.inference,
            self.ridge,
            held_out,
            labels[held_out.rows],
            open_stream,
            branches,
        )
        full = packaging.calibrated(self.fusion.read())
        bundle, networks, streams = (
            job.output / BUNDLE,
            members.networks_of(branches, members.FINAL),
            [],
        )
        histories = {name: folder / HISTORY for name, folder in branches.items()}
        floats = {
            members.stream_of(name)
            for name, file in histories.items()
            if file.exists() and not History.load(file).in_int8
        }
        int8 = [stream for stream in full.fusion.streams if stream not in floats]
        for name, source in sources.items():
            streams.append(add_source(bundle / name, source, self.backbones[name].trained_blocks))
            study = self.studies.get(name)
            add_members(
                bundle / name,
                [networks[member] for member in full.fusion.members_of(name)],
                prototypes=event_prototypes(features[name][seen], labels[seen]),
                lift=study.read().lift if study else np.empty((len(dataset.events), 0)),
            )
        RecogniserManifest(
            events=dataset.events,
            streams=streams,
            background=self.background,
            short_side_px=self.short_side_px,
            inference=self.inference,
            fusion=full.fusion,
            rejection=full.rejection,
            shortcuts=packaging.shortcuts(full).model_copy(update={"int8": int8}),
        ).write(bundle)
        return BundleFolder(job.output)
