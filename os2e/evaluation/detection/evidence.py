"""All that earlier stages hand to a detector's evaluation, and the scores that follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import expit

from os2e import progress
from os2e.arrays import FloatArray
from os2e.evaluation.detection.rankings import Rankings
from os2e.features.filling import StoredItems
from os2e.inference.detector_bundle import DetectorBundle, summed
from os2e.parallel import chunks
from os2e.relevance.exemplars import Scorer
from os2e.relevance.fits import FIT_RESULT, FUSED, OURS, FitResult, Method, expansions, load_scorers

_CHECKED = 8


@dataclass(frozen=True)
class Evidence:
    """A detection run's outputs, and the rankings that follow from them."""

    bundle: DetectorBundle
    train: StoredItems
    test: StoredItems | None
    spaces: dict[str, Path]
    learnt: list[Path]
    baselines: list[Path]
    """Like `learnt`, a folder an event."""

    @property
    def events(self) -> list[str]:
        """The detector's events."""
        return self.bundle.manifest.events

    @property
    def features(self) -> list[str]:
        """The names of the features that the detector reads."""
        return list(self.bundle.expansions)

    @cached_property
    def fit_results(self) -> list[FitResult]:
        """What was learnt of each event."""
        return [FitResult.load(folder / FIT_RESULT) for folder in self.learnt]

    @cached_property
    def held_out(self) -> Rankings:
        """Of the training items, each scored by fits without it."""
        return self._rankings(self.train, expit(self._held_out_scores[OURS, FUSED]))

    @cached_property
    def ranked(self) -> Rankings:
        """The test items as the bundle scores them; without any, `held_out`."""
        if not self.test:
            return self.held_out
        if not self._rankings(self.test, np.empty(0)).judged_events:
            scores = np.concatenate([self.bundle.probabilities(c) for c in self._test_features()])
            return self._rankings(self.test, scores)
        # The kernel is the cost, so the bundle's scores are taken along with the baselines'.
        scores = expit(self._test_scores[OURS, FUSED])
        first = next(self._test_features(_CHECKED))
        if not np.allclose(self.bundle.probabilities(first), scores[:_CHECKED], atol=1e-3):
            raise RuntimeError("the bundle's scores differ from those of the detectors in it")
        return self._rankings(self.test, scores)

    @property
    def judged(self) -> Rankings:
        """The items that the figures are measured on: the test items, if they have labels."""
        return self.ranked if self.ranked.judged_events else self.held_out

    def by_method(self) -> dict[Method, Rankings]:
        """`judged`, with the scores of each baseline, and of each of our features alone."""
        scores = self._held_out_scores if self.judged is self.held_out else self._test_scores
        every = {method: replace(self.judged, scores=each) for method, each in scores.items()}
        return every | {(OURS, FUSED): self.judged}

    @cached_property
    def _scorers(self) -> list[dict[Method, Scorer]]:
        pairs = zip(self.learnt, self.baselines, strict=True)
        return [load_scorers(ours) | load_scorers(theirs) for ours, theirs in pairs]

    @cached_property
    def _held_out_scores(self) -> dict[Method, FloatArray]:
        return {
            method: np.stack([each[method].held_out for each in self._scorers], axis=1)
            for method in self._scorers[0]
        }

    @cached_property
    def _test_scores(self) -> dict[Method, FloatArray]:
        assert self.test
        methods = list(self._scorers[0])
        parts = expansions(self.spaces, [each[m] for m in methods for each in self._scorers])
        scores = np.concatenate([summed(parts, chunk) for chunk in self._test_features()])
        return dict(zip(methods, np.split(scores, len(methods), axis=1), strict=True))

    def _test_features(self, size: int = 1024) -> Iterator[dict[str, FloatArray]]:
        assert self.test
        for digests in progress.tracked(list(chunks(self.test.dataset.digests(), size))):
            yield {name: self.test.features.matrix(name, digests) for name in self.features}

    def _rankings(self, part: StoredItems, scores: FloatArray) -> Rankings:
        items = np.array(part.dataset.digests())
        roles, limits = part.dataset.roles(self.events), self.bundle.manifest.thresholds
        return Rankings(items, np.array(self.events), scores, roles, np.array(limits))
