import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from os2e.arrays import unit_rows
from os2e.transfer.discriminant import centred_zero_shot, fit_discriminant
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


def test_the_discriminant_is_linear_discriminant_analysis_with_shrinkage():
    labels, unseen = np.arange(120) % 6, sample(np.arange(600) % 6, 2)
    features = sample(labels, 1) * np.linspace(0.2, 3, 48)
    peer = LinearDiscriminantAnalysis("lsqr", shrinkage=2 / 3).fit(features, labels)
    ours, theirs = (
        logits - logits.mean(axis=1, keepdims=True)
        for logits in (
            fit_discriminant(features, labels).logits(unseen),
            peer.decision_function(unseen),
        )
    )
    assert ours / ours.std() == pytest.approx(theirs / theirs.std(), abs=1e-3)


def test_one_photo_an_event_is_enough_for_the_discriminant():
    labels = np.arange(6)
    assert (fit_discriminant(CENTRES, labels).logits(CENTRES).argmax(axis=1) == labels).all()


def test_centring_stops_a_name_that_suits_every_photo_from_winning():
    labels = np.arange(600) % 6
    features, names = CENTRES[labels] + 3 * CENTRES[0], 30 * CENTRES
    assert ((features @ names.T).argmax(axis=1) == 0).all()
    assert (
        centred_zero_shot(features, labels, names).logits(features).argmax(axis=1) == labels
    ).all()


def test_telling_names_help():
    without, named = accuracies_without_and_with(30 * CENTRES)
    assert named > without + 0.1


def test_meaningless_names_cost_nothing():
    without, named = accuracies_without_and_with(30 * np.roll(CENTRES, 1, axis=0))
    assert named == without


def test_names_become_words_and_a_description_replaces_them():
    assert event_prompts("39--Ice_Skating")[1] == "a photo of a ice skating."
    assert event_prompts("CarRacing")[1] == "a photo of a car racing."
    assert event_prompts("07", "people {on} a march") == ["people {on} a march"]
