"""The stage `evaluate` of `os2e detect`."""

from pathlib import Path

from os2e.components.detection.kernels import SpaceFolder
from os2e.components.detection.learn import Scorers
from os2e.data.dataset import Dataset
from os2e.features.filling import References, StoredItems
from os2e.inference.bundle import BUNDLE, BundleFolder
from os2e.planning.stage import Input, Stage, Workspace


class Evaluate(Stage[Path]):
    """Rank the test items with the bundle, measure it, and write the tables and the report."""

    name = component = "evaluate"

    package: Input[BundleFolder]
    parts: dict[str, Input[Dataset]]
    """"train", and "test" if there is anything to rank."""
    features: dict[str, Input[References]]
    spaces: dict[str, Input[SpaceFolder]]
    learnt: dict[str, Input[Scorers]]
    baselines: dict[str, Input[Scorers]]

    def run(self, job: Workspace) -> Path:
        """Without labelled test items, the figures are of held-out training items."""
        from os2e.evaluation.detection.evidence import Evidence
        from os2e.evaluation.detection.report import render_report
        from os2e.evaluation.detection.results import evaluate, write_results
        from os2e.inference.detector_bundle import DetectorBundle

        bundle = DetectorBundle(self.package.read() / BUNDLE)
        parts = {
            p: StoredItems(d.read(), job.features(self.features[p])) for p, d in self.parts.items()
        }
        evidence = Evidence(
            bundle,
            parts["train"],
            parts.get("test"),
            spaces=dict(
                zip(bundle.expansions, (at.read() for at in self.spaces.values()), strict=True)
            ),
            learnt=[folder.read() for folder in self.learnt.values()],
            baselines=[folder.read() for folder in self.baselines.values()],
        )
        results = evaluate(evidence)
        write_results(results, evidence, job.output)
        (job.output / "report.html").write_text(render_report(results, evidence), encoding="utf-8")
        return job.output
