"""The stage `fuse`."""

from os2e.data.dataset import Dataset
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.inference.settings import FusionSettings
from os2e.inference.view_scores import ViewScores
from os2e.planning.stage import Input, Stage, Workspace


class Fuse(Stage[Fusion]):
    """Choose the views and members of the ensemble, and weigh them, on the held-out photos."""

    name = component = "fuse"

    dataset: Input[Dataset]
    held_out: dict[str, Input[ViewScores]]
    fusion: FusionSettings
    members: list[str]
    """Those of an equal fusion: the fine-tuned ones, or without any, the probes."""

    def run(self, job: Workspace) -> Fusion:
        """Equations 10 and 11, with equal or fitted weights."""
        from os2e.inference.ensemble_weights import guarded_fusion

        if self.fusion.method == "equal":
            return equal_fusion(self.members)
        held_out = ViewScores.merged([branch.read() for branch in self.held_out.values()])
        labels = self.dataset.read().labels()[held_out.rows]
        return guarded_fusion(held_out.scores, labels, self.fusion.ridge, prune=self.fusion.prune)

    def metrics(self, output: Fusion) -> dict[str, float]:
        """Each member's weight."""
        return {f"weight/{member}": weight for member, weight in output.weights.items()}
