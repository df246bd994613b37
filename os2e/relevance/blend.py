"""The default detector: the paper's learner, kernel regressions and the event's name, blended."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from os2e.arrays import BoolArray, FloatArray
from os2e.data.dataset import NEGATIVE, RELATED
from os2e.data.folds import NEVER
from os2e.relevance.exemplars import Exemplars, Scorer, combined
from os2e.relevance.fusion import fusion_weights
from os2e.relevance.grams import Gram
from os2e.relevance.learning import Learnt, learn
from os2e.relevance.regression import Regression
from os2e.relevance.settings import LearnerSettings

_MARGIN_PRIOR, _NAME_PRIOR = 0.3, 10.0
"""As multiples of a regression's. A name's scores have light tails, and so less lift."""
_DOUBT, _PRIOR_WEIGHT = 3.0, 30.0
_FEW_POSITIVES = 5
"""With more, the held-out scores have more say against the prior."""
_UNTESTED_LIFT, _UNTESTED_SHARE = 3.5, 0.15
"""About what a positive reaches if held out: in the negatives' spreads, and of its own fit."""
_GRADE_MIDDLE, _GRADE_SLOPE = 1.2, 2.5
_CONVINCING_PLACE, _TOP_GRADE = 0.3, 0.6
_NAME_ALONE_SLOPE, _NAME_ALONE_OFFSET = 0.8, 1.5
"""From a name's score to log-odds, roughly as on WIDER's training photos."""


class Blend(NamedTuple):
    """One event's detector. Its log-odds are the scorer's plus the weighted name scores."""

    scorer: Scorer
    """Its held-out scores include the names' part."""
    name_weights: FloatArray
    """(names,)"""
    shares: FloatArray
    """Of each feature, and then of each name score: (features + names,)."""


def fit_detector(
    grams: Mapping[str, Gram], names: FloatArray, exemplars: Exemplars, settings: LearnerSettings
) -> tuple[Blend, Learnt]:
    """One event's detector, and the result of the paper's algorithm 1.

    `names` holds each text tower's scores of the event's name: (items, names). Without the
    setting `blend`, the detector is the paper's.
    """
    learnt = learn(grams, exemplars, settings)
    if settings.blend:
        return blended(list(grams.values()), names, exemplars, learnt.features), learnt
    unused = np.zeros(names.shape[1])
    return Blend(learnt.fusion, unused, np.r_[learnt.shares, unused]), learnt


def blended(
    grams: Sequence[Gram], names: FloatArray, exemplars: Exemplars, margins: Sequence[Scorer]
) -> Blend:
    """`regressed` once to grade any related exemplars by their scores, and again with those."""
    blend = regressed(grams, names, exemplars, margins=margins)
    if not (exemplars.roles == RELATED).any():
        return blend
    grades = _grades(blend.scorer.held_out, exemplars)
    return regressed(grams, names, exemplars, margins=margins, grades=grades)


def name_alone(features: int, names: FloatArray) -> Blend:
    """The detector of an event with no positive, from its name's scores (items, names)."""
    shares = np.full(names.shape[1], 1 / names.shape[1])
    scores = _NAME_ALONE_SLOPE * names @ shares + _NAME_ALONE_OFFSET
    scorer = Scorer(np.zeros((features, len(names))), _NAME_ALONE_OFFSET, scores)
    return Blend(scorer, _NAME_ALONE_SLOPE * shares, np.r_[np.zeros(features), shares])


def regressed(
    grams: Sequence[Gram],
    names: FloatArray,
    exemplars: Exemplars,
    *,
    margins: Sequence[Scorer] = (),
    grades: FloatArray | None = None,
) -> Blend:
    """Blend a regression on each feature, the `names`' scores, and any scorers of `margins`.

    The regressions leave the related exemplars out, unless they have `grades` (items,).
    """
    related = exemplars.roles == RELATED
    known = exemplars.judged & ~related
    used = known if grades is None else exemplars.judged
    targets = np.where(related, 0 if grades is None else grades, exemplars.positive).astype(float)
    learners = [Regression(grams, m, exemplars, used).scorer(targets) for m in np.eye(len(grams))]
    learners += margins
    members = learners + [Scorer(0 * learners[0].coefficients, 0, each) for each in names.T]
    scores = np.stack([member.held_out for member in members], axis=1)
    untested = exemplars.positive & (exemplars.folds == NEVER)
    _cap(scores[:, : len(learners)], untested, exemplars.roles == NEGATIVE)
    priors = np.repeat([1, _MARGIN_PRIOR, _NAME_PRIOR], [len(grams), len(margins), len(names.T)])
    prior_weight = _PRIOR_WEIGHT / np.clip(exemplars.positive.sum() / _FEW_POSITIVES, 1, 10)
    weights, offset, shares = fusion_weights(
        scores[known], exemplars.positive[known], priors, _DOUBT, prior_weight
    )
    by_feature = shares[: len(learners)].reshape(-1, len(grams)).sum(axis=0)
    return Blend(
        combined(members, weights, offset)._replace(held_out=scores @ weights + offset),
        weights[len(learners) :],
        np.r_[by_feature, shares[len(learners) :]],
    )


def _cap(scores: FloatArray, untested: BoolArray, negative: BoolArray) -> None:
    """A lone positive is never held out. Its own fit's scores would outvote any name."""
    centre = scores[negative].mean(axis=0)
    lifts = scores[untested] - centre
    limit = np.maximum(_UNTESTED_LIFT * scores[negative].std(axis=0), _UNTESTED_SHARE * lifts)
    scores[untested] = centre + np.minimum(lifts, limit)


def _grades(scores: FloatArray, exemplars: Exemplars) -> FloatArray:
    """The related exemplars' targets, from 0 to 1: (items,).

    Each is the geometric mean of two guesses: by where its score lies between the negatives' and
    the positives', and by its rank. Both are low but for the best, as look-alikes score high too.
    If the related exemplars as a whole score like negatives, a high score is chance.
    """
    related, grades = exemplars.roles == RELATED, np.zeros(len(scores))
    low, high = scores[exemplars.roles == NEGATIVE].mean(), scores[exemplars.positive].mean()
    places = (scores[related] - low) / max(high - low, 1)
    belief = np.clip(places.mean() / _CONVINCING_PLACE, 0, 1)
    by_place = belief * expit(_GRADE_SLOPE * (places - _GRADE_MIDDLE))
    by_rank = _TOP_GRADE * ((rankdata(places) - 0.5) / len(places)) ** 3
    grades[related] = np.sqrt(by_place * by_rank)
    return grades
