import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from os2e.inference.ensemble_weights import guarded_fusion, lean_fusion
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.transfer.calibration import fit_temperature


def member(labels, strength, seed):
    """Calibrated scores of one view: Gaussian evidence whose mean is `strength` for the event."""
    evidence = strength * np.eye(5)[labels] + np.random.default_rng(seed).normal(
        size=(len(labels), 5)
    )
    return softmax(strength * evidence, axis=1)[:, None]


def test_equations_10_and_11_on_a_case_worked_on_paper():
    scores = {
        "objects/data": np.array([[[0.9, 0.1], [0.7, 0.3]]]),
        "scenes/data": np.array([[[0.2, 0.8], [0.6, 0.4]]]),
    }
    assert_allclose(equal_fusion(list(scores)).probabilities(scores), [[0.6, 0.4]])
    product = Fusion(pooling="geometric", weights=dict.fromkeys(scores, 1.0))
    assert_allclose(product.probabilities(scores), [[0.32 / 0.44, 0.12 / 0.44]])


def test_fitted_weights_add_independent_evidence_and_drop_noise():
    labels = np.arange(3000) % 5
    scores = {
        "a/data": member(labels, 1.5, 0),
        "b/data": member(labels, 1.0, 1),
        "c/data": member(np.random.default_rng(2).permutation(labels), 3.0, 3),
    }
    weights = lean_fusion(scores, labels, ridge=10).fusion.weights
    assert weights == pytest.approx({"a/data": 1, "b/data": 1}, abs=0.15)


def test_views_that_hurt_or_only_repeat_another_are_not_run():
    labels = np.arange(1000) % 5
    first, second = member(labels, 1.5, 0), member(labels, 1.5, 1)
    noise = member(np.random.default_rng(2).permutation(labels), 3.0, 3)

    def chosen(*views):
        return lean_fusion({"a/data": np.hstack(views)}, labels, 10).fusion.views

    assert chosen(first, noise, second) == [0, 2]
    assert len(chosen(first, first)) == 1


def test_a_view_that_is_a_streams_only_one_is_kept():
    labels, unseen = np.arange(1000) % 5, np.full((1000, 1, 5), np.nan)
    scores = {
        "a/probe": np.hstack([member(labels, 1.5, 0), unseen]),
        "b/probe": np.hstack([unseen, member(labels, 1.0, 1)]),
    }
    fusion = lean_fusion(scores, labels, 10).fusion
    assert (fusion.views, fusion.streams) == ([0, 1], ["a", "b"])
    assert np.isfinite(fusion.logits(scores)).all()


def test_a_fine_tuned_member_ships_only_if_it_beats_the_frozen_ones():
    labels = np.arange(300) % 5
    frozen = {"a/probe": member(labels, 1.5, 0), "a/zero-shot": member(labels, 1.0, 1)}
    alike = softmax(np.log(frozen["a/probe"]) + 0.1 * np.log(member(labels, 0.3, 2)), axis=2)

    def shipped(tuned):
        return set(lean_fusion(frozen | {"a/knowledge": tuned}, labels, 10).fusion.weights)

    assert shipped(alike) == set(frozen)
    assert shipped(member(labels, 2.0, 3)) == {*frozen, "a/knowledge"}


def test_a_probe_that_errs_less_than_the_fusion_by_more_than_chance_ships_instead():
    labels = np.arange(40) % 5
    timid = softmax(1e-3 * np.eye(5)[labels], axis=1)[:, None]

    def shipped(strength):
        scores = {"a/probe": timid, "a/zero-shot": member(labels, strength, 0)}
        return set(guarded_fusion(scores, labels, 10).weights)

    assert shipped(1.5) == {"a/probe"}
    assert "a/zero-shot" in shipped(3)


def test_the_temperature_undoes_overconfidence():
    labels = np.arange(3000) % 5
    temperature, _ = fit_temperature(3 * np.log(member(labels, 1.5, 0)[:, 0]), labels)
    assert temperature == pytest.approx(3, rel=0.1)


def test_a_few_right_answers_do_not_teach_certainty():
    labels = np.arange(8) % 2
    temperature, _ = fit_temperature(np.eye(2)[labels], labels)
    assert softmax([1 / temperature, 0])[0] == pytest.approx(0.9, abs=0.01)
