"""The stage `probe`."""

from os2e import progress
from os2e.backbones.views import ViewSettings
from os2e.components.source import Pretrained
from os2e.concepts.responses import Responses
from os2e.data.dataset import Dataset
from os2e.features.stored_embeddings import mean_embeddings
from os2e.planning.stage import FeaturesInput, Input, Stage, Workspace
from os2e.transfer.members import Networks


class Probe(Stage[Networks]):
    """Fit the heads that need no fine-tuning: the frozen probes and zero-shot."""

    name, component = "probe", "select"

    dataset: Input[Dataset]
    responses: Input[Responses]
    features: FeaturesInput
    stream: str
    views: ViewSettings
    text: Pretrained | None
    """The source, if it has a text tower to read the events' names with."""
    descriptions: dict[str, str]
    folds: int
    refit: bool
    softened: bool
    seed: int

    def run(self, job: Workspace) -> Networks:
        """One set of heads without each held-out fold, and one to ship."""
        from os2e.transfer.frozen import write_frozen_heads
        from os2e.transfer.prompts import zero_shot_weights

        dataset, names = self.dataset.read(), None
        if self.text:
            with progress.watched_by(None):  # brief, beside the tuning
                names = zero_shot_weights(self.text.settings, dataset.events, self.descriptions)
            self.text.check_unchanged()
        stored = job.features(self.features)
        features = mean_embeddings(stored, self.stream, self.views.all, dataset.digests())
        fitting = self.model_dump(include={"folds", "refit", "softened", "seed"})
        write_frozen_heads(features, dataset, names, job.output, **fitting)
        return Networks(job.output)
