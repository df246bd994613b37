"""The stage `codebook`."""

from pathlib import Path
from typing import NewType

import numpy as np

from os2e.errors import UserError
from os2e.features.filling import changed_items
from os2e.features.settings import Bag
from os2e.planning.stage import Input, Stage, Workspace

CodebookFolder = NewType("CodebookFolder", Path)
_FILE = "codebook.npy"


class Codebook(Stage[CodebookFolder]):
    """Fit the codebook of one bag of words on the training clips."""

    name, component = "codebook", "plan"

    content: str
    bag: Bag
    words: int
    seed: int

    def run(self, job: Workspace) -> CodebookFolder:
        """The clips are taken in the order of their digests, so labels and paths have no say."""
        from os2e.features.descriptors.bags import fit_codebook

        items = sorted(job.listing("train").items, key=lambda item: item.digest)
        locations = [str(item.location) for item in items]
        np.save(job.output / _FILE, fit_codebook(self.bag, locations, self.words, self.seed))
        for item in changed_items(items):
            raise UserError(f"{item.path} changed after it was listed; start a new run")
        return CodebookFolder(job.output)


def load_codebooks(inputs: dict[Bag, Input[CodebookFolder]]) -> dict[Bag, np.ndarray]:
    """Each bag's words: (words, values)."""
    return {bag: np.load(folder.read() / _FILE) for bag, folder in inputs.items()}
