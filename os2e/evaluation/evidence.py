"""All that earlier stages hand to a recogniser's evaluation."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.backbones.card import CARD, SourceCard
from os2e.concepts.study import Study
from os2e.data.audit import Audit, audit
from os2e.data.dataset import Dataset, Item, Rejected
from os2e.evaluation.comparison import Answers
from os2e.evaluation.metrics import Truth
from os2e.evaluation.response_svm import ResponseBaselines
from os2e.evaluation.shipped import shipped_decisions
from os2e.features.filling import StoredItems
from os2e.features.names import FINGERPRINT, SHA256
from os2e.inference.paths import Decisions
from os2e.inference.recogniser_bundle import RecogniserManifest
from os2e.inference.view_scores import ViewScores
from os2e.transfer.history import HISTORY, History
from os2e.transfer.members import Networks


@dataclass(frozen=True)
class Evidence:
    """A run's outputs, and what follows from them for the tables and the report."""

    bundle: Path
    device: str
    parts: list[StoredItems]
    """The training photos come first, and the test photos last: one part, if the split is ours."""
    auxiliary: dict[str, Dataset]
    unlisted: list[Rejected]
    branches: list[ViewScores]
    """What each branch made of the held-out photos."""
    tested: ViewScores
    """Every member and view on the test photos, with no early exit or pooling."""
    studies: dict[str, Study]
    networks: dict[str, Networks]
    """By "STREAM/BRANCH"."""
    baselines: ResponseBaselines

    @cached_property
    def manifest(self) -> RecogniserManifest:
        """The bundle's."""
        return RecogniserManifest.read(self.bundle)

    @cached_property
    def held_out(self) -> ViewScores:
        """The held-out photos that every shipped member scored."""
        return ViewScores.merged(self.branches, self.manifest.members)

    @cached_property
    def test_items(self) -> list[Item]:
        """In the order of their scores."""
        return [self.parts[-1].dataset.items[row] for row in self.tested.rows]

    @cached_property
    def truth(self) -> Truth:
        """The test photos' labels."""
        events, test = self.manifest.events, self.parts[-1].dataset
        return Truth.of(test.labels(events)[self.tested.rows], events, self.manifest.background)

    @cached_property
    def val_labels(self) -> IntArray:
        """The held-out photos' labels."""
        return self.parts[0].dataset.labels()[self.held_out.rows]

    @cached_property
    def shipped(self) -> dict[str, Decisions]:
        """What `predict` says of the test photos, by "default" and with "fast"."""
        return shipped_decisions(self.bundle, self.device, self.parts[-1], self.tested)

    @property
    def probabilities(self) -> FloatArray:
        """Of the default path: (test photos, events)."""
        return self.shipped["default"].shown

    @property
    def answers(self) -> Answers:
        """What `os2e compare` reads."""
        items, (labels, background) = self.test_items, self.truth
        hashes = self.parts[-1].features.read(SHA256, [item.digest for item in items])
        photos = [
            f"{h.tobytes().hex()[:32]} {item.event}" for h, item in zip(hashes, items, strict=True)
        ]
        apart = np.array([] if background is None else [background], dtype=np.int64)
        return Answers(np.array(photos), self.probabilities, labels, apart)

    @property
    def declined(self) -> BoolArray:
        """Which test photos are called "none of these"."""
        return self.manifest.declines(self.shipped["default"])

    @cached_property
    def audit(self) -> Audit:
        """What is wrong with the data."""
        prints = [
            p for dataset, stored in self.parts for p in stored.read(FINGERPRINT, dataset.digests())
        ]
        unlisted = Dataset(items=[], rejected=self.unlisted)
        return audit([unlisted, *(part.dataset for part in self.parts)], np.stack(prints))

    @cached_property
    def histories(self) -> dict[str, History]:
        """Each fine-tuned member's."""
        files = {member: folder / HISTORY for member, folder in self.networks.items()}
        return {member: History.load(file) for member, file in files.items() if file.exists()}

    @property
    def stopped(self) -> list[str]:
        """The fine-tuned members that failed their trial."""
        return [member for member, history in self.histories.items() if history.stopped]

    def concepts(self, stream: str) -> list[str]:
        """The names of a stream's concepts."""
        return SourceCard.load(self.bundle / stream / CARD).concepts
