"""The stage `ingest`."""

from typing import get_args

import numpy as np

from os2e.data.dataset import Dataset
from os2e.data.recognition import readable_photos
from os2e.data.settings import PhotoSettings, Split, SplitSettings
from os2e.data.splits import with_splits
from os2e.features.names import FINGERPRINT
from os2e.planning.stage import FeaturesInput, Stage, Workspace


class Ingest(Stage[Dataset]):
    """Make the table of the photos that could be read, with the splits that the data lacks."""

    name, component = "ingest", "select"
    decided_by = ("os2e.features.photos",)

    features: FeaturesInput
    part: str
    content: str
    """A digest of the listed photos' contents, paths, labels and splits."""
    photos: PhotoSettings
    split: SplitSettings | None
    """None for photos that are not trained on."""
    make_test: bool

    def run(self, job: Workspace) -> Dataset:
        """Duplicates are found by the stored fingerprints, so no photo is decoded."""
        stored, trained = job.features(self.features), self.split is not None
        listed = Dataset(items=job.listing(self.part).items)  # what the reader left out is no input
        dataset = readable_photos(listed, stored.references.errors, self.photos, trained=trained)
        if not self.split:
            return dataset
        fingerprints = np.stack(stored.read(FINGERPRINT, dataset.digests()))
        return with_splits(dataset, fingerprints, self.split, make_test=self.make_test)

    def metrics(self, output: Dataset) -> dict[str, float]:
        """The size of each split that it has."""
        return {f"{s}_photos": len(rows) for s in get_args(Split) if len(rows := output.rows(s))}
