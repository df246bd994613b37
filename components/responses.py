"""The stage `responses`."""

import numpy as np

from os2e.backbones.views import ViewSettings
from os2e.components.source import SourceFolder
from os2e.concepts.responses import Responses
from os2e.features.settings import BackboneSettings
from os2e.planning.stage import FeaturesInput, Input, Stage, Workspace


class ComputeResponses(Stage[Responses]):
    """Apply a stream's concept head to the photos' stored embeddings.

    Later stages take its output as standing for all of that stream's features of those photos.
    """

    name, component = "responses", "select"
    decided_by = ("os2e.features.photos",)

    features: FeaturesInput
    source: Input[SourceFolder]
    stream: str
    content: str
    backbone: BackboneSettings
    least_side_px: int
    views: ViewSettings

    def run(self, job: Workspace) -> Responses:
        """The mean over every crop of every view."""
        from os2e.backbones.engine import open_engine
        from os2e.features.stored_photos import StoredPhotos

        stored = job.features(self.features)
        digests, engine = stored.references.digests, open_engine(self.source.read(), "all", "cpu")
        photos, rows = StoredPhotos(stored, self.stream, digests), np.arange(len(digests))
        found = photos.read_views(engine, rows, self.views.all, {"": engine.responses})
        return Responses(np.array([digest.encode() for digest in digests]), found[""].mean(axis=1))
