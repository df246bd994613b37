"""One event's learning problem: detectors are fitted on stretches, and judged on whole items."""

from collections.abc import Mapping

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED, UNSURE
from os2e.relevance.blend import Blend, fit_detector, name_alone, regressed
from os2e.relevance.exemplars import Exemplars, Scorer, with_siblings
from os2e.relevance.familiarity import fit_familiarity, penalty
from os2e.relevance.fits import FAMILIARITY, FUSED, OURS, PAPER, FitResult, Fitted, Method
from os2e.relevance.pooling import calibrating_offset, located, pooled, tail_scale
from os2e.relevance.settings import LearnerSettings
from os2e.relevance.spaces import Space

NAMES = "event names"
_FEWEST_NEGATIVES = 3
_TEMPERATURES = (0.35, 1.0)
"""A few negatives tell little of a tail. At 1, pooling already takes the mean of the odds."""


class EventTask:
    """`spaces` and `names`, the name's scores by stream, are of the training stretches.

    `roles` and `groups` are the items', and `owners` (stretches,) gives each stretch's item.
    """

    def __init__(
        self,
        spaces: Mapping[str, Space],
        names: Mapping[str, FloatArray],
        roles: IntArray,
        groups: IntArray,
        owners: IntArray,
        *,
        folds: int,
        seed: int,
    ) -> None:
        self.grams = {name: space.gram for name, space in spaces.items()}
        self._local = np.array([space.is_local for space in spaces.values()])
        self._streams, self._roles, self._owners = list(names), roles, owners
        self._names = np.reshape(list(names.values()), (len(names), len(owners))).T
        grams, own = list(self.grams.values()), roles[owners]
        if POSITIVE in roles:
            own = located(
                Exemplars.dealt(own, groups[owners], folds, seed),
                owners,
                lambda exemplars: regressed(grams, self._names, exemplars).scorer.held_out,
            ).roles
        # One stretch speaks for a clip, or chains of likenesses would join all long clips.
        kept = np.flatnonzero(own == POSITIVE)
        speakers = np.full(len(own), UNSURE)
        speakers[kept[np.unique(owners[kept], return_index=True)[1]]] = POSITIVE
        siblings = with_siblings(groups[owners], speakers, grams)
        self.exemplars = Exemplars.dealt(own, siblings, folds, seed)
        """The stretches' roles. Those of a positive clip that do not show the event have none."""

    def constant(self, score: float) -> Scorer:
        """The scorer that gives everything this score."""
        count = len(self._owners)
        return Scorer(np.zeros((len(self.grams), count)), score, np.full(count, float(score)))

    def fitted(self, scorer: Scorer, limits: tuple[float, float] = (0, np.inf)) -> Fitted:
        """A scorer with the temperature that its held-out negatives call for, within `limits`."""
        scores, roles = scorer.held_out, self.exemplars.roles
        negatives = scores[roles == NEGATIVE]
        temperature = tail_scale(negatives) if len(negatives) >= _FEWEST_NEGATIVES else 1.0
        temperature = float(np.clip(temperature, *limits))
        # No fold holds a stretch without a role, so the rest of its clip would vouch for it.
        if (left_out := (roles == UNSURE) & (self._roles[self._owners] != UNSURE)).any():
            scores = np.where(left_out, np.median(negatives), scores)
        held_out = pooled(scores, self._owners, temperature)
        return Fitted(scorer.coefficients, scorer.offset, held_out, temperature)

    def learnt(self, settings: LearnerSettings) -> tuple[dict[Method, Fitted], FitResult]:
        """Our detector, its familiarity, and the paper's learner, fused and on each feature."""
        exemplars, familiarity = self.exemplars, self.constant(1)
        levels = np.full(len(self._roles), 2)
        if exemplars.positive.any():
            blend, learnt = fit_detector(self.grams, self._names, exemplars, settings)
            papers, objectives = [learnt.fusion, *learnt.features], learnt.objectives.tolist()
            np.maximum.at(levels, self._owners[exemplars.roles == RELATED], learnt.levels)
            if settings.blend:
                familiarity = fit_familiarity(list(self.grams.values()), self._local, exemplars)
        else:
            blend = name_alone(len(self.grams), self._names)
            papers, objectives = [self.constant(0)] * (1 + len(self.grams)), []
        scorers = {
            (OURS, FUSED): self._detector(blend, familiarity),
            FAMILIARITY: self.fitted(familiarity),
        }
        methods = [PAPER, *((OURS, name) for name in self.grams)]
        scorers |= dict(zip(methods, map(self.fitted, papers), strict=True))
        shares = dict(zip(self.grams, blend.shares.tolist(), strict=False))
        if self._streams:
            shares[NAMES] = float(blend.shares[len(self.grams) :].sum())
        return scorers, FitResult(
            shares=shares,
            name_weights=dict(zip(self._streams, blend.name_weights.tolist(), strict=True)),
            levels=levels[self._roles == RELATED].tolist(),
            objectives=objectives,
        )

    def _detector(self, blend: Blend, familiarity: Scorer) -> Fitted:
        """The blend is calibrated on stretches, among which the event is rarer than among clips."""
        scores = blend.scorer.held_out - penalty(familiarity.held_out)
        detector = self.fitted(blend.scorer._replace(held_out=scores), _TEMPERATURES)
        if len(self._owners) == len(self._roles) or POSITIVE not in self._roles:
            return detector
        known = np.isin(self._roles, (NEGATIVE, POSITIVE))
        shift = calibrating_offset(detector.held_out[known], self._roles[known] == POSITIVE)
        return detector._replace(offset=detector.offset + shift, held_out=detector.held_out + shift)
