"""Algorithm 1: each feature learns on the label candidates that the other features vote for."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from os2e import progress
from os2e.arrays import BoolArray, FloatArray, IntArray
from os2e.data.dataset import POSITIVE, RELATED
from os2e.errors import UserError
from os2e.relevance.candidates import joined, vote
from os2e.relevance.exemplars import Exemplars, Scorer
from os2e.relevance.fusion import fused
from os2e.relevance.grams import Gram
from os2e.relevance.margin import Problem, Solution, signs
from os2e.relevance.settings import LearnerSettings

_BALANCE = 0.25
"""An item of a common role counts for less; at 1, each role as a whole would count the same."""
_RELATED_SOFTNESS = 5
"""Their levels are guesses, so related exemplars may break the margin more cheaply."""


class Learnt(NamedTuple):
    """The result of algorithm 1 for one event: the fused detector, and each feature's own."""

    fusion: Scorer
    """The fused detector, whose scores are log-odds."""
    features: list[Scorer]
    shares: FloatArray
    """Each feature's weight in the fusion: (features,)."""
    levels: IntArray
    """The related exemplars' relevance levels, in the items' order."""
    objectives: FloatArray
    """J after each round: (rounds, features)."""


def learn(grams: Mapping[str, Gram], exemplars: Exemplars, settings: LearnerSettings) -> Learnt:
    """Fit one event's detector. `grams` holds each feature's K, scaled by `unit_spread`."""
    learners = [_Learner(name, gram, exemplars, settings) for name, gram in grams.items()]
    objectives: list[FloatArray] = []
    for _ in progress.tracked(range(settings.max_rounds)):
        votes = [learner.vote() for learner in learners]
        grown = [
            learner.take(votes[:place] + votes[place + 1 :] or votes)  # eq. 11
            for place, learner in enumerate(learners)
        ]
        if not any(grown):
            break
        objectives.append(np.array([learner.solution.objective for learner in learners]))
        if len(objectives) > 1 and max(objectives[-1] / objectives[-2]) < 1 + settings.tolerance:
            break
    scorers = [learner.scorer(place, len(learners)) for place, learner in enumerate(learners)]
    fusion, shares = fused(scorers, exemplars)
    return Learnt(fusion, scorers, shares, _levels(learners, shares), np.array(objectives))


class _Learner:
    """One feature's candidates and solution. It starts with the related exemplars left out."""

    def __init__(self, name: str, gram: Gram, exemplars: Exemplars, settings: LearnerSettings):
        self._name, self._gram, self._exemplars, self._settings = name, gram, exemplars, settings
        self._related = np.flatnonzero(exemplars.roles == RELATED)
        self.candidates: IntArray = np.empty((0, len(self._related)), dtype=np.int64)
        self._whole = self._problem(exemplars.judged)
        start = self._problem(exemplars.judged & (exemplars.roles != RELATED))
        unused = signs(np.full((1, len(self._related)), 2), settings.levels)
        self.solution = self._checked(start.solve(unused))

    def vote(self) -> IntArray:
        settings, scores = self._settings, self.solution.scores
        if settings.voting == "held-out" and len(self.candidates):
            scores = self._held_out_scores()
        asked = settings.model_dump(include={"levels", "high_share", "thresholds"})
        return vote(scores[self._related], **asked)

    def take(self, votes: list[IntArray]) -> bool:
        """Add candidates and solve again, unless none is new."""
        known, self.candidates = len(self.candidates), joined(self.candidates, votes)
        if len(self.candidates) == known:
            return False
        solution = self._whole.solve(self._signs, self.solution if known else None)
        self.solution = self._checked(solution)
        return True

    def scorer(self, place: int, count: int) -> Scorer:
        """Its coefficients are zero for all of the `count` features but the one at `place`."""
        scale, offset = self._in_margins(self.solution)
        coefficients = np.outer(np.arange(count) == place, scale * self.solution.coefficients)
        return Scorer(coefficients, offset, self._held_out_scores())

    @property
    def _signs(self) -> FloatArray:
        return signs(self.candidates, self._settings.levels)

    def _held_out_scores(self) -> FloatArray:
        """A fold's fit keeps the whole fit's d. An item in no fold has the whole fit's score."""
        scale, offset = self._in_margins(self.solution)
        scores = scale * self.solution.scores + offset
        for held in self._exemplars.held_out:
            problem = self._problem(self._exemplars.judged & ~held)
            solution = self._checked(problem.solve_at(self._signs, self.solution.weights))
            scale, offset = self._in_margins(solution)
            scores[held] = scale * solution.scores[held] + offset
        return scores

    def _in_margins(self, solution: Solution) -> tuple[float, float]:
        """The scale and offset that make fits comparable: from the mean θ, in units of αᵀQα."""
        scale = -0.5 / solution.objective
        return scale, scale * solution.coefficients.sum() / (self._settings.levels - 1)

    def _problem(self, used: BoolArray) -> Problem:
        settings, roles = self._settings, self._exemplars.roles.clip(min=0)
        if used.sum() * (settings.levels - 1) * settings.bound < 1:
            judged, folds = self._exemplars.judged, self._exemplars.held_out
            fewest = min(((judged & ~held).sum() for held in folds), default=used.sum())
            enough = 1.06 / (fewest * (settings.levels - 1))  # even when it is rounded down
            raise UserError(
                f"the bound C is too small for Σα = 1; use at least learner.bound={enough:.2g}"
            )
        counts = np.bincount(roles[self._exemplars.judged], minlength=POSITIVE + 1)
        softness = settings.softness * (counts / counts[POSITIVE]) ** _BALANCE
        softness[RELATED] *= _RELATED_SOFTNESS
        labels = signs(np.where(roles == POSITIVE, settings.levels, 1), settings.levels)
        bounds, ridge = settings.bound * used, softness[roles]
        return Problem(
            self._gram, labels, self._related, bounds, ridge, tolerance=settings.tolerance
        )

    def _checked(self, solution: Solution) -> Solution:
        if not solution.has_margin:
            hard = (
                "cannot separate the exemplars, so the hard margin gives w = 0; "
                "set learner.softness=1"
            )
            cause = (
                "has a kernel that is not positive definite" if self._settings.softness else hard
            )
            raise UserError(f'the feature "{self._name}" {cause}')
        return solution


def _levels(learners: list[_Learner], shares: FloatArray) -> IntArray:
    """The candidate nearest to the mean of all, under d and the features' shares."""
    means = [learner.solution.weights @ learner.candidates for learner in learners]
    mean = np.average(means, axis=0, weights=shares + 1e-9)
    candidates = np.concatenate([learner.candidates for learner in learners])
    return np.asarray(candidates[np.square(candidates - mean).sum(axis=1).argmin()])
