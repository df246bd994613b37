"""All that earlier stages hand to a detector's evaluation, and the scores that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import expit

from os2e.arrays import FloatArray
from os2e.detection.bundle import Bundle, summed
from os2e.detection.features import Featured
from os2e.detection.lessons import FUSED, LESSON, OURS, Lesson, Method, expansions, load_scorers
from os2e.evaluation.detection.rankings import Rankings
from os2e.relevance.exemplars import Scorer


@dataclass(frozen=True)
class Evidence:
    bundle: Bundle
    train: Featured
    test: Featured | None
    spaces: dict[str, Path]
    learnt: list[Path]
    baselines: list[Path]
    """Like `learnt`, a folder an event."""

    @property
    def events(self) -> list[str]:
        return self.bundle.manifest.events

    @cached_property
    def lessons(self) -> list[Lesson]:
        return [Lesson.load(folder / LESSON) for folder in self.learnt]

    @cached_property
    def held_out(self) -> Rankings:
        """Of the training items, each scored by fits without it."""
        scores = np.stack([each[OURS, FUSED].held_out for each in self._scorers], axis=1)
        return self._rankings(self.train, expit(scores))

    @cached_property
    def ranked(self) -> Rankings:
        """The test items as the bundle scores them; without any, `held_out`."""
        if not self.test:
            return self.held_out
        scores = np.concatenate([self.bundle.probabilities(c) for c in self.test.chunks()])
        return self._rankings(self.test, scores)

    @property
    def judged(self) -> Rankings:
        """What the figures are of."""
        return self.ranked if self.ranked.judged_events else self.held_out

    def by_method(self) -> dict[Method, Rankings]:
        """`judged`, with the scores of each baseline, and of each of our features alone."""
        methods = [method for method in self._scorers[0] if method != (OURS, FUSED)]
        scorers = [each[method] for each in self._scorers for method in methods]
        scores = self._scores(scorers).reshape(-1, len(self.events), len(methods))
        others = {m: replace(self.judged, scores=scores[..., at]) for at, m in enumerate(methods)}
        return {(OURS, FUSED): self.judged} | others

    @cached_property
    def _scorers(self) -> list[dict[Method, Scorer]]:
        pairs = zip(self.learnt, self.baselines, strict=True)
        return [load_scorers(ours) | load_scorers(theirs) for ours, theirs in pairs]

    def _scores(self, scorers: list[Scorer]) -> FloatArray:
        if self.judged is self.held_out or not self.test:
            return np.stack([scorer.held_out for scorer in scorers], axis=1)
        parts = expansions(self.spaces, scorers)
        return np.concatenate([summed(parts, chunk) for chunk in self.test.chunks()])

    def _rankings(self, featured: Featured, scores: FloatArray) -> Rankings:
        items = np.array([item.digest or item.path for item in featured.collection.items])
        roles, limits = featured.collection.roles(self.events), self.bundle.manifest.thresholds
        return Rankings(items, np.array(self.events), scores, roles, np.array(limits))
