"""The stage `ingest` of `os2e detect`."""

from os2e.data.dataset import Dataset
from os2e.data.detection import check_trainable
from os2e.features.filling import References
from os2e.planning.stage import Input, Stage, Workspace


class Ingest(Stage[Dataset]):
    """Make the table of the items that have features."""

    name, component = "ingest", "kernels"

    features: Input[References]
    part: str
    content: str
    """A digest of the listed items' contents, paths and labels."""
    max_unreadable: float
    events: list[str] | None
    """Those to be learnt from positives among these items; None for items that are only ranked."""

    def run(self, job: Workspace) -> Dataset:
        """Refuse items that are too few to go on with."""
        dataset = job.listing(self.part).without(self.features.read().errors)
        dataset.check_losses(self.max_unreadable, "items", "max_unreadable")
        if self.events:
            check_trainable(dataset, self.events)
        return dataset
