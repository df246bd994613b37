"""The stage `package` of `os2e detect`."""

import numpy as np

from os2e.arrays import FloatArray
from os2e.components.detection.codebook import CodebookFolder, load_codebooks
from os2e.components.detection.kernels import SpaceFolder
from os2e.components.detection.learn import Scorers
from os2e.components.source import SourceFolder
from os2e.data.dataset import Dataset
from os2e.features.settings import Bag, ClipSettings
from os2e.inference.bundle import BUNDLE, BundleFolder, add_source
from os2e.planning.stage import Input, Stage, Workspace
from os2e.transfer.prompts import EventNames


class Package(Stage[BundleFolder]):
    """Set each event's threshold, and write the bundle."""

    name, component = "package", "evaluate"

    dataset: Input[Dataset]
    spaces: dict[str, Input[SpaceFolder]]
    learnt: dict[str, Input[Scorers]]
    sources: dict[str, Input[SourceFolder]]
    codebooks: dict[Bag, Input[CodebookFolder]]
    names: dict[str, Input[EventNames]]
    events: list[str]
    """In the order of `learnt`."""
    features: list[str]
    clips: ClipSettings | None

    def run(self, job: Workspace) -> BundleFolder:
        """It reads nothing of the test items."""
        from os2e.evaluation.detection.metrics import thresholds
        from os2e.inference.detector_bundle import DetectorManifest, add_features
        from os2e.relevance import fits

        bundle, learnt = job.output / BUNDLE, [folder.read() for folder in self.learnt.values()]
        scorers = list(map(fits.load_scorers, learnt))
        detectors = [each[fits.OURS, fits.FUSED] for each in scorers]
        familiarities = [each[fits.FAMILIARITY] for each in scorers]
        roles = self.dataset.read().roles(self.events)
        usual, nist = zip(*map(thresholds, (d.held_out for d in detectors), roles.T), strict=True)

        extras: dict[str, dict[str, FloatArray]] = {
            bag: {"codebook": words} for bag, words in load_codebooks(self.codebooks).items()
        }
        results = [fits.FitResult.load(folder / fits.FIT_RESULT) for folder in learnt]
        for stream, names in self.names.items():
            weights = np.array([result.name_weights[stream] for result in results])
            extras[stream] = {"names": names.read().of(self.events), "name_weights": weights}
        spaces = dict(zip(self.features, (at.read() for at in self.spaces.values()), strict=True))
        expansions = fits.expansions(spaces, detectors + familiarities)
        DetectorManifest(
            events=self.events,
            features=add_features(bundle, expansions, extras),
            streams=[add_source(bundle / s, at.read(), "all") for s, at in self.sources.items()],
            thresholds=list(usual),
            nist_thresholds=list(nist),
            temperatures=[detector.temperature for detector in detectors],
            has_familiarity=True,
            clips=self.clips,
        ).write(bundle)
        return BundleFolder(job.output)
