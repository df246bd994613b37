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
from os2e.features.filling import Features, StoredItems
from os2e.features.names import MOMENTS, SECONDS
from os2e.inference.detector_bundle import DetectorBundle, summed
from os2e.inference.timelines import Stretches, Timeline, timelines
from os2e.parallel import chunks
from os2e.relevance.fits import (
    FAMILIARITY,
    FIT_RESULT,
    FUSED,
    OURS,
    FitResult,
    Fitted,
    Method,
    expansions,
    load_scorers,
)

_ITEMS_A_READ, _MOMENTS_A_BATCH = 64, 1024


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
        if self.timelines:
            return self._rankings(self.test, np.array([t.probabilities for t in self.timelines]))
        is_judged = self._rankings(self.test, np.empty(0)).judged_events
        alone = (self.bundle.probabilities(each.features) for each in self._test_stretches())
        if not is_judged:
            return self._rankings(self.test, np.concatenate(list(alone)))
        # The kernel is the cost, so the bundle's scores are taken along with the baselines'.
        scores, first = expit(self._test_scores[OURS, FUSED]), next(alone)
        if not np.allclose(first, scores[: len(first)], atol=1e-3):
            raise RuntimeError("the bundle's scores differ from those of the detectors in it")
        return self._rankings(self.test, scores)

    @cached_property
    def timelines(self) -> list[Timeline]:
        """Of the test items, unless their features are the user's own."""
        if not (self.test and self.bundle.manifest.clips):
            return []
        return [each for some in self._test_items() for each in timelines(self.bundle, some)]

    @property
    def judged(self) -> Rankings:
        """The items that the figures are measured on: the test items, if they have labels."""
        return self.ranked if self.ranked.judged_events else self.held_out

    def by_method(self) -> dict[Method, Rankings]:
        """`judged`, with the scores of each baseline, and of the paper's learner."""
        scores = self._held_out_scores if self.judged is self.held_out else self._test_scores
        every = {m: replace(self.judged, scores=s) for m, s in scores.items() if m != FAMILIARITY}
        return every | {(OURS, FUSED): self.judged}

    @cached_property
    def _scorers(self) -> list[dict[Method, Fitted]]:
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
        methods = list(dict.fromkeys([(OURS, FUSED), FAMILIARITY, *self._scorers[0]]))
        scorers = [each[method] for method in methods for each in self._scorers]
        parts, count, found = expansions(self.spaces, scorers), len(self.events), []
        for stretches in self._test_stretches():
            sums = summed(parts, stretches.features)
            sums[:, :count] = self.bundle.log_odds(stretches.features, sums[:, : 2 * count])
            found.append(stretches.pooled(sums, [scorer.temperature for scorer in scorers]))
        by_method = np.split(np.concatenate(found), len(methods), axis=1)
        return dict(zip(methods, by_method, strict=True))

    def _test_stretches(self) -> Iterator[Stretches]:
        return (Stretches.of(some, self.features) for some in self._test_items())

    def _test_items(self) -> Iterator[list[Features]]:
        """In batches of about as many moments, however long the clips are."""
        assert self.test
        stored, batch, moments = self.test.features, list[Features](), 0
        names = [*self.features, *filter(stored.__contains__, (SECONDS, MOMENTS))]
        for digests in progress.tracked(list(chunks(self.test.dataset.digests(), _ITEMS_A_READ))):
            for arrays in zip(*(stored.read(name, digests) for name in names), strict=True):
                batch.append(dict(zip(names, arrays, strict=True)))
                if (moments := moments + max(len(arrays[0]), 1)) >= _MOMENTS_A_BATCH:
                    yield batch
                    batch, moments = [], 0
        if batch:
            yield batch

    def _rankings(self, part: StoredItems, scores: FloatArray) -> Rankings:
        items = np.array(part.dataset.digests())
        roles, limits = part.dataset.roles(self.events), self.bundle.manifest.nist_thresholds
        return Rankings(items, np.array(self.events), scores, roles, np.array(limits))
