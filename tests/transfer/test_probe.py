import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from os2e.arrays import unit_rows
from os2e.transfer.probe import Tuning, fit_probe, tune_probe
from os2e.transfer.prompts import event_prompts

CENTRES = unit_rows(np.random.default_rng(0).normal(size=(6, 48)))


def sample(labels, seed):
    noise = np.random.default_rng(seed).normal(size=(len(labels), 48))
    return unit_rows(CENTRES[labels] + 0.4 * noise)


def test_the_probe_is_a_logistic_regression():
    labels = np.arange(90) % 6
    features = sample(labels, 1)
    centred = features - features.mean(axis=0)
    scaled = np.c_[centred / np.sqrt((centred**2).sum(axis=1).mean()), np.ones(len(labels))]
    peer = LogisticRegression(C=3, fit_intercept=False, tol=1e-8)
    weight, bias = fit_probe(features, labels, 6, Tuning(C=3, prior_weight=0), None)
    ours = softmax(features @ weight.T + bias, axis=1)
    assert ours == pytest.approx(peer.fit(scaled, labels).predict_proba(scaled), abs=5e-3)


def test_rare_events_are_recognised_better_than_with_class_weights():
    labels, unseen = np.repeat(np.arange(6), [200, 100, 30, 8, 4, 3]), np.arange(6000) % 6
    features, new = sample(labels, 1), sample(unseen, 2)
    weight, bias = fit_probe(features, labels, 6, Tuning(C=10, prior_weight=0), None)
    peer = LogisticRegression(C=10, class_weight="balanced").fit(features, labels)
    right = (new @ weight.T + bias).argmax(axis=1) == unseen
    assert right.mean() > peer.score(new, unseen)
    assert right[unseen > 2].mean() > peer.score(new[unseen > 2], unseen[unseen > 2]) + 0.05


def accuracies_without_and_with(names):
    labels, unseen = np.arange(48) % 6, np.arange(3000) % 6
    features = sample(labels, 2)
    for tuning in tune_probe(features, labels, np.arange(48) % 5, names):
        weight, bias = fit_probe(features, labels, 6, tuning, names)
        yield ((sample(unseen, 3) @ weight.T + bias).argmax(axis=1) == unseen).mean()


def test_a_softened_probe_lies_halfway_between_the_names_and_the_probe():
    labels, tuning = np.arange(48) % 6, Tuning(C=3, prior_weight=0.5)
    whole, half = (
        fit_probe(sample(labels, 1), labels, 6, tuning._replace(learnt_share=share), CENTRES).weight
        for share in (1, 0.5)
    )
    assert half == pytest.approx((whole + 0.5 * CENTRES) / 2)


def test_telling_names_help():
    without, named = accuracies_without_and_with(30 * CENTRES)
    assert named > without + 0.1


def test_meaningless_names_cost_nothing():
    without, named = accuracies_without_and_with(30 * np.roll(CENTRES, 1, axis=0))
    assert named == without


def test_names_become_words_and_a_description_replaces_them():
    assert event_prompts("39--Ice_Skating")[1] == "a photo of ice skating."
    assert event_prompts("CarRacing")[1] == "a photo of car racing."
    assert event_prompts("07", "people {on} a march") == ["people {on} a march"]
