"""The stage `kernels`."""

from pathlib import Path
from typing import NewType

from os2e.data.dataset import NEGATIVE, Dataset
from os2e.errors import UserError
from os2e.features.filling import References
from os2e.features.stretches import Tiling
from os2e.planning.stage import Input, Stage, Workspace
from os2e.relevance.settings import KernelSettings

SpaceFolder = NewType("SpaceFolder", Path)
"""What `Space.load` reads."""


class Kernels(Stage[SpaceFolder]):
    """Compute one feature's kernel among the training stretches, for every event to share."""

    name = component = "kernels"

    dataset: Input[Dataset]
    features: Input[References]
    feature: str
    kernel: KernelSettings

    def run(self, job: Workspace) -> SpaceFolder:
        """Positive and related items are favoured where only some items can be kept."""
        from os2e.relevance.spaces import Space

        dataset = self.dataset.read()
        tiling = Tiling.of(job.features(self.features), dataset.digests())
        rare = dataset.roles(dataset.events).max(axis=1, initial=NEGATIVE)[tiling.owners] > NEGATIVE
        values = tiling.matrix(self.feature)
        try:
            Space.fitted(values, self.kernel, rare).save(job.output)
        except UserError as error:
            raise UserError(f'the feature "{self.feature}": {error}') from error
        return SpaceFolder(job.output)
