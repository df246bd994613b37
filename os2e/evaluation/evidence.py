"""All that earlier stages hand to the evaluation."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.concepts.study import Study
from os2e.data.audit import Audit, audit
from os2e.data.listing import Rejected
from os2e.data.pack import Pack
from os2e.evaluation.comparison import Answers
from os2e.evaluation.metrics import Truth
from os2e.evaluation.response_svm import ResponseBaselines
from os2e.inference.bundle import EVIDENCE, Manifest, read_manifest
from os2e.inference.members import Scores
from os2e.inference.rejection import affinity
from os2e.networks.card import CARD, SourceCard
from os2e.transfer.history import HISTORY, History

_CHECKED_PHOTOS = 4
_TOLERANCE = 0.1
"""Mixed precision moves a probability by a few hundredths; a wrong network, by far more."""


@dataclass(frozen=True)
class Evidence:
    bundle: Path
    train: Pack
    test: Pack
    """The same as `train` if the split is ours."""
    auxiliary: dict[str, Pack]
    unlisted: list[Rejected]
    val_scores: Scores
    test_scores: Scores
    test_features: dict[str, FloatArray]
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
    def val_labels(self) -> IntArray:
        return self.train.labels()[self.train.rows("val")]

    @cached_property
    def probabilities(self) -> FloatArray:
        """The shipped model's, on the test photos."""
        return self.manifest.fusion.probabilities(self.test_scores)

    @property
    def answers(self) -> Answers:
        catalogue, (labels, background) = self.test.catalogue, self.truth
        photos = [f"{catalogue.digests[row]} {catalogue.events[row]}" for row in self.test_rows]
        apart = np.array([] if background is None else [background], dtype=np.int64)
        return Answers(np.array(photos), self.probabilities, labels, apart)

    @cached_property
    def declined(self) -> BoolArray:
        affinities = [
            affinity(
                self.test_features[name], load_file(self.bundle / name / EVIDENCE)["prototypes"]
            )
            for name in self.manifest.fusion.streams
        ]
        return self.manifest.declines(self.test_scores, affinities)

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

    def check_bundle(self) -> None:
        """The stored scores stand in for the bundle's, so load it and see that they agree."""
        from os2e.inference.recogniser import Recogniser

        places = np.linspace(0, len(self.test_rows) - 1, _CHECKED_PHOTOS).astype(int)
        photos = [self.test.pixels[row] for row in self.test_rows[places]]
        shipped = Recogniser(self.bundle, device="cpu").read(photos).scores
        gap = np.abs(self.manifest.fusion.probabilities(shipped) - self.probabilities[places]).max()
        if not gap < _TOLERANCE:
            raise RuntimeError(f"the bundle's probabilities differ from the evaluated by {gap:.3f}")
