"""The stage `publish`."""

from importlib.metadata import version
from pathlib import Path

from os2e.inference.bundle import BUNDLE, BundleFolder
from os2e.planning.stage import Input, Stage, Workspace
from os2e.tracking.models import MODEL, save_model


class Publish(Stage[Path]):
    """Wrap the bundle as an MLflow model."""

    name, component = "publish", "evaluate"

    package: Input[BundleFolder]
    mlflow: str = version("mlflow")
    """No other stage's result depends on it."""

    def run(self, job: Workspace) -> Path:
        """The model carries os2e's code and pinned requirements."""
        save_model(self.package.read() / BUNDLE, job.output / MODEL)
        return job.output
