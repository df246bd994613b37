"""The stage `package` of `os2e detect`."""

from os2e.components.detection.codebook import CodebookFolder, load_codebooks
from os2e.components.detection.kernels import SpaceFolder
from os2e.components.detection.learn import Scorers
from os2e.components.source import SourceFolder
from os2e.data.dataset import POSITIVE, UNSURE, Dataset
from os2e.features.settings import Bag, ClipSettings
from os2e.inference.bundle import BUNDLE, BundleFolder, add_source
from os2e.planning.stage import Input, Stage, Workspace


class Package(Stage[BundleFolder]):
    """Set each event's threshold, and write the bundle."""

    name, component = "package", "evaluate"

    dataset: Input[Dataset]
    spaces: dict[str, Input[SpaceFolder]]
    learnt: dict[str, Input[Scorers]]
    sources: dict[str, Input[SourceFolder]]
    codebooks: dict[Bag, Input[CodebookFolder]]
    features: list[str]
    clips: ClipSettings | None

    def run(self, job: Workspace) -> BundleFolder:
        """It reads nothing of the test items."""
        from os2e.evaluation.detection.metrics import cheapest_threshold
        from os2e.inference.detector_bundle import DetectorManifest, add_features
        from os2e.relevance.fits import FUSED, OURS, expansions, load_scorers

        dataset, bundle = self.dataset.read(), job.output / BUNDLE
        roles = dataset.roles(dataset.events)
        shares = (roles == POSITIVE).sum(axis=0) / (roles != UNSURE).sum(axis=0)
        scorers = [load_scorers(folder.read())[OURS, FUSED] for folder in self.learnt.values()]
        spaces = dict(zip(self.features, (at.read() for at in self.spaces.values()), strict=True))
        DetectorManifest(
            events=dataset.events,
            features=add_features(
                bundle, expansions(spaces, scorers), load_codebooks(self.codebooks)
            ),
            streams=[add_source(bundle / s, at.read(), "all") for s, at in self.sources.items()],
            thresholds=list(map(cheapest_threshold, shares)),
            clips=self.clips,
        ).write(bundle)
        return BundleFolder(job.output)
