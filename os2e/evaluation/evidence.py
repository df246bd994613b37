"""All that earlier stages hand to the evaluation."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.concepts.study import Study
from os2e.data.audit import Audit, audit
from os2e.data.listing import Rejected
from os2e.data.pack import Pack
from os2e.evaluation.comparison import Answers
from os2e.evaluation.metrics import Truth
from os2e.evaluation.response_svm import ResponseBaselines
from os2e.evaluation.shipped import shipped_verdicts
from os2e.inference.bundle import Manifest, read_manifest
from os2e.inference.members import Scores
from os2e.inference.readings import Reading
from os2e.inference.routes import Verdicts
from os2e.networks.card import CARD, SourceCard
from os2e.transfer.history import HISTORY, History


@dataclass(frozen=True)
class Evidence:
    bundle: Path
    device: str
    train: Pack
    test: Pack
    """The same as `train` if the split is ours."""
    auxiliary: dict[str, Pack]
    unlisted: list[Rejected]
    val_scores: Scores
    val_labels: IntArray
    """Of every held-out photo."""
    stored: Reading
    """Every member and view on the test photos, with no shortcut."""
    studies: dict[str, Study]
    networks: dict[str, Path]
    """The folders of the probe and finetune stages, by "STREAM/BRANCH"."""
    baselines: ResponseBaselines

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.bundle)

    @cached_property
    def test_rows(self) -> IntArray:
        return self.test.rows("test")

    @cached_property
    def test_paths(self) -> list[str]:
        return [self.test.catalogue.paths[row] for row in self.test_rows]

    @cached_property
    def truth(self) -> Truth:
        events = self.manifest.events
        return Truth.of(self.test.labels(events)[self.test_rows], events, self.manifest.background)

    @property
    def test_scores(self) -> Scores:
        return self.stored.scores

    @cached_property
    def shipped(self) -> dict[str, Verdicts]:
        """What `predict` says of the test photos, by "default" and with "fast"."""
        return shipped_verdicts(self.bundle, self.device, self.test, self.stored)

    @property
    def probabilities(self) -> FloatArray:
        return self.shipped["default"].probabilities

    @property
    def answers(self) -> Answers:
        catalogue, (labels, background) = self.test.catalogue, self.truth
        photos = [f"{catalogue.digests[row]} {catalogue.events[row]}" for row in self.test_rows]
        apart = np.array([] if background is None else [background], dtype=np.int64)
        return Answers(np.array(photos), self.probabilities, labels, apart)

    @property
    def declined(self) -> BoolArray:
        return self.manifest.declines(self.shipped["default"])

    @cached_property
    def audit(self) -> Audit:
        packs = {pack.folder: pack for pack in (self.train, self.test)}
        return audit(list(packs.values()), self.unlisted)

    @cached_property
    def histories(self) -> dict[str, History]:
        files = {member: folder / HISTORY for member, folder in self.networks.items()}
        return {member: History.load(file) for member, file in files.items() if file.exists()}

    def concepts(self, stream: str) -> list[str]:
        return SourceCard.load(self.bundle / stream / CARD).concepts
