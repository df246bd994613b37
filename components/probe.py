"""The stage `probe`."""

from os2e.backbones.views import ViewSettings
from os2e.concepts.responses import Responses
from os2e.data.dataset import Dataset
from os2e.features.stored_embeddings import mean_embeddings
from os2e.planning.stage import FeaturesInput, Input, Stage, Workspace
from os2e.transfer.members import Networks
from os2e.transfer.prompts import EventNames


class Probe(Stage[Networks]):
    """Fit the heads that need no fine-tuning: the probes, the discriminant and zero-shot."""

    name, component = "probe", "select"

    dataset: Input[Dataset]
    responses: Input[Responses]
    features: FeaturesInput
    stream: str
    views: ViewSettings
    names: Input[EventNames] | None = None
    """If the source has a text tower."""
    folds: int
    refit: bool
    softened: bool
    seed: int

    def run(self, job: Workspace) -> Networks:
        """One set of heads without each held-out fold, and one to ship."""
        from os2e.transfer.frozen import write_frozen_heads

        dataset = self.dataset.read()
        names = self.names.read().of(dataset.events) if self.names else None
        stored = job.features(self.features)
        features = mean_embeddings(stored, self.stream, self.views.all, dataset.digests())
        fitting = self.model_dump(include={"folds", "refit", "softened", "seed"})
        write_frozen_heads(features, dataset, names, job.output, **fitting)
        return Networks(job.output)
