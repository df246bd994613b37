"""The default detector, on drawn features: its blend, its pooling and its thresholds."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import average_precision_score, f1_score

from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED, UNSURE
from os2e.evaluation.detection.metrics import best_f1_threshold, thresholds
from os2e.relevance.blend import blended, fit_detector, regressed
from os2e.relevance.exemplars import Exemplars
from os2e.relevance.familiarity import fit_familiarity, penalty
from os2e.relevance.names import NameHead
from os2e.relevance.pooling import located, pooled, tail_scale
from os2e.relevance.regression import Regression
from os2e.relevance.settings import KernelSettings, LearnerSettings
from os2e.relevance.spaces import Space

NEW = np.arange(600) < 100
"""Which of the new items show the event."""


def drawn(seed, shows, roles, strength=2.5):
    """The training items' kernel and roles, and what scores the NEW items with a scorer."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(len(shows) + len(NEW), 30)).astype(np.float32)
    values[:, 0] += strength * np.r_[shows, NEW]
    space = Space.fitted(values[: len(shows)], KernelSettings(), roles > NEGATIVE)

    def scores(scorer, new=None):
        new = values[len(shows) :] if new is None else new
        return space.expansion(scorer.coefficients.T).scores(new)[:, 0] + scorer.offset

    return [space.gram], Exemplars.dealt(roles, np.arange(len(roles)), 5, seed), scores


def test_held_out_scores_are_those_of_refitting_without_each_fold():
    roles = np.repeat([POSITIVE, NEGATIVE, UNSURE], [10, 40, 5])
    (gram,), exemplars, _ = drawn(0, roles == POSITIVE, roles)
    targets, judged = exemplars.positive.astype(float), exemplars.judged
    found = Regression([gram], np.ones(1), exemplars, judged).scorer(targets, centred=False)
    for held in (*exemplars.held_out, ~judged):
        kept = judged & ~held
        fit = KernelRidge(0.5, kernel="precomputed").fit(gram.values[kept][:, kept], targets[kept])
        assert found.held_out[held] == pytest.approx(
            fit.predict(gram.values[held][:, kept]), abs=1e-4
        )


@pytest.mark.parametrize("positives", [1, 5])
def test_a_telling_name_helps_and_a_meaningless_one_costs_little(positives):
    roles, found = np.repeat([POSITIVE, NEGATIVE], [positives, 200]), []
    for seed in range(12):
        grams, exemplars, scores = drawn(seed, roles == POSITIVE, roles)
        noise, shows = (
            np.random.default_rng(seed + 99).normal(size=len(roles) + len(NEW)),
            np.r_[roles == POSITIVE, NEW],
        )
        for names in (np.empty((len(noise), 0)), (noise + 2.5 * shows)[:, None], noise[:, None]):
            blend = regressed(grams, names[: len(roles)], exemplars)
            ranked = scores(blend.scorer) + names[len(roles) :] @ blend.name_weights
            found.append(average_precision_score(NEW, ranked))
    plain, telling, meaningless = np.reshape(found, (-1, 3)).mean(axis=0)
    assert telling > plain + 0.1 and meaningless > plain - 0.04


def test_graded_near_misses_help_if_some_show_the_event_and_do_no_harm_if_none_does():
    roles, gains = np.repeat([POSITIVE, RELATED, NEGATIVE], [4, 30, 200]), {15: [], 0: []}
    names = np.empty((len(roles), 0))
    for seed in range(10):
        for hidden, found in gains.items():
            grams, exemplars, scores = drawn(seed, np.arange(len(roles)) < 4 + hidden, roles)
            both = blended(grams, names, exemplars, []), regressed(grams, names, exemplars)
            graded, ignored = (average_precision_score(NEW, scores(b.scorer)) for b in both)
            found.append(graded - ignored)
    assert np.mean(gains[15]) > 0.02 and np.mean(gains[0]) > -0.02


def test_without_blend_the_detector_is_the_papers():
    roles = np.repeat([POSITIVE, NEGATIVE], [5, 40])
    grams, exemplars, _ = drawn(0, roles == POSITIVE, roles)
    settings = LearnerSettings(blend=False)
    blend, learnt = fit_detector({"a": grams[0]}, roles[:, None] * 1.0, exemplars, settings)
    assert blend.scorer is learnt.fusion and not blend.name_weights.any()


def test_a_name_is_scored_against_the_words_and_the_other_names():
    axes = 3 * np.eye(3)
    alone = NameHead(axes[:1], axes[2:]).scores(7 * np.eye(3))[:, 0]
    assert alone == pytest.approx([3, 0, -3])
    rivalled = NameHead(axes[:2], axes[2:]).scores(np.eye(3))[:, 0]
    assert rivalled == pytest.approx(alone - np.log1p(10 * np.exp([0, 3, -3])))


def test_only_items_unlike_all_the_training_items_are_penalised():
    roles = np.repeat([POSITIVE, NEGATIVE], [20, 100])
    grams, exemplars, scores = drawn(0, roles == POSITIVE, roles)
    familiarity = fit_familiarity(grams, np.array([True]), exemplars)
    assert (penalty(scores(familiarity)) > 0.5).mean() < 0.03
    assert penalty(scores(familiarity, np.full((1, 30), 2.0))) > 4
    assert not penalty(scores(fit_familiarity(grams, np.array([False]), exemplars))).any()


def test_pooling_keeps_a_short_event_and_gives_a_long_video_no_more_false_alarms():
    rng, temperature = (
        np.random.default_rng(0),
        tail_scale(np.random.default_rng(1).normal(size=999)),
    )
    alarms = {}
    for count in (1, 10, 100, 1000):
        scores, owners = rng.normal(size=500 * count), np.arange(500).repeat(count)
        alarms[count] = (pooled(scores, owners, temperature) > 2).mean()
        scores[::count] = 6
        assert (pooled(scores, owners, temperature) > 2).all()
    assert max(alarms.values()) <= alarms[1] + 0.01 and alarms[1000] == 0
    same = pooled(np.full((7, 2), 1.5), np.array([0, 1, 1, 1, 1, 2, 2]), np.array([0.3, 1]))
    assert same == pytest.approx(np.full((3, 2), 1.5))


def test_the_stretches_that_show_the_event_are_located_in_untrimmed_positives():
    owners = np.arange(40).repeat(6)
    roles, shows = (
        np.where(owners < 12, POSITIVE, NEGATIVE),
        (np.arange(240) % 6 == 2) & (owners < 12),
    )
    grams, _, _ = drawn(0, shows, roles, strength=8)
    kept = located(
        Exemplars.dealt(roles, owners, 5, 0),
        owners,
        lambda exemplars: regressed(grams, np.empty((240, 0)), exemplars).scorer.held_out,
    )
    assert f1_score(shows, kept.positive) > 0.9
    assert (kept.roles == NEGATIVE).sum() == 28 * 6


def test_the_default_threshold_is_near_the_best_f1_and_nists_is_kept():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1.5, 1.5, 5000)
    probabilities = expit(log_odds)
    positive = rng.random(5000) < probabilities
    best = max(f1_score(positive, probabilities > at) for at in np.linspace(0.05, 0.95, 19))
    assert f1_score(positive, probabilities > best_f1_threshold(probabilities)) > best - 0.01
    usual, nist = thresholds(log_odds, np.where(positive, POSITIVE, NEGATIVE))
    assert usual < 0.5 and nist == pytest.approx(0.81, abs=0.02)
