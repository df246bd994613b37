"""The stage `evaluate`."""

from pathlib import Path

from os2e.concepts.study import Study
from os2e.data.dataset import Dataset, Rejected
from os2e.evaluation.response_svm import ResponseBaselines
from os2e.inference.bundle import BUNDLE, BundleFolder
from os2e.inference.settings import FusionSettings
from os2e.inference.view_scores import ViewScores
from os2e.planning.stage import FeaturesInput, Input, Stage, Workspace
from os2e.transfer.members import Networks


class Evaluate(Stage[Path]):
    """Measure the bundle on the test photos, and write the summary, the tables and the report."""

    name = component = "evaluate"

    package: Input[BundleFolder]
    parts: dict[str, Input[Dataset]]
    """"train", and "test" if the user gave test photos."""
    features: dict[str, FeaturesInput]
    auxiliary: dict[str, Input[Dataset]]
    studies: dict[str, Input[Study]]
    networks: dict[str, Input[Networks]]
    held_out: dict[str, Input[ViewScores]]
    test: dict[str, Input[ViewScores]]
    baselines: Input[ResponseBaselines]
    fusion: FusionSettings
    unlisted: list[Rejected]
    """What the reader left out."""
    cpu_only: bool

    def run(self, job: Workspace) -> Path:
        """The figures are those of the path that `predict` takes."""
        from os2e.evaluation.evidence import Evidence
        from os2e.evaluation.report.page import render_report
        from os2e.evaluation.results import evaluate, write_results
        from os2e.features.filling import StoredItems

        parts = [
            StoredItems(d.read(), job.features(self.features[p])) for p, d in self.parts.items()
        ]
        evidence = Evidence(
            bundle=self.package.read() / BUNDLE,
            device="cpu" if self.cpu_only else "auto",
            parts=parts,
            auxiliary={name: dataset.read() for name, dataset in self.auxiliary.items()},
            unlisted=self.unlisted,
            branches=[branch.read() for branch in self.held_out.values()],
            tested=ViewScores.merged([branch.read() for branch in self.test.values()]),
            studies={name: study.read() for name, study in self.studies.items()},
            networks={name: folder.read() for name, folder in self.networks.items()},
            baselines=self.baselines.read(),
        )
        results = evaluate(evidence, self.fusion)
        write_results(results, evidence, job.output)
        (job.output / "report.html").write_text(render_report(results, evidence), encoding="utf-8")
        return job.output
