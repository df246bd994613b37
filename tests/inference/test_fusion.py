import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from os2e.inference.ensemble_weights import guarded_fusion, lean_fusion
from os2e.inference.fusion import Fusion, equal_fusion
from os2e.inference.rejection import affinity, event_prototypes, fit_rejection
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


def test_a_stream_that_repeats_another_is_not_run():
    labels = np.arange(1000) % 5
    scores = dict.fromkeys(["a/probe", "b/probe"], member(labels, 1.5, 0))
    assert len(lean_fusion(scores, labels, 10).fusion.streams) == 1


def test_a_probe_that_beats_the_fusion_on_held_out_photos_ships_instead():
    labels = np.arange(40) % 5
    timid = softmax(1e-3 * np.eye(5)[labels], axis=1)[:, None]
    scores = {"a/probe": timid, "a/data": member(labels, 1.5, 0)}
    assert list(lean_fusion(scores, labels, 10).fusion.weights) == ["a/data"]
    assert list(guarded_fusion(scores, labels, 10).weights) == ["a/probe"]


def test_when_the_fusion_loses_to_a_probe_a_still_better_member_ships():
    labels = np.arange(40) % 5
    timid = softmax(1e-3 * np.eye(5)[labels], axis=1)[:, None]
    flawed = np.concatenate([timid[1:2], timid[1:]])
    scores = {"a/probe": flawed, "a/named-probe": timid, "a/data": member(labels, 1.5, 0)}
    assert list(guarded_fusion(scores, labels, 10).weights) == ["a/named-probe"]


def test_the_temperature_undoes_overconfidence():
    labels = np.arange(3000) % 5
    temperature, _ = fit_temperature(3 * np.log(member(labels, 1.5, 0)[:, 0]), labels)
    assert temperature == pytest.approx(3, rel=0.1)


def test_a_few_right_answers_do_not_teach_certainty():
    labels = np.arange(8) % 2
    temperature, _ = fit_temperature(np.eye(2)[labels], labels)
    assert softmax([1 / temperature, 0])[0] == pytest.approx(0.9, abs=0.01)


def test_rejection_keeps_the_stated_share_and_turns_strangers_away():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(10, 32))

    def photos(labels):
        return centres[labels] + 0.8 * rng.normal(size=(len(labels), 32))

    labels = np.arange(1000) % 5
    prototypes = event_prototypes(photos(labels), labels)

    def read(labels):
        closeness = affinity(photos(labels), prototypes)
        return 10 * closeness, [closeness]

    rejection = fit_rejection(*read(labels), labels, keep_known=0.9)
    assert rejection.rejects(*read(labels)).mean() == pytest.approx(0.1, abs=0.03)
    assert rejection.rejects(*read(labels + 5)).mean() > 0.95
    assert fit_rejection(*read(labels[:8]), labels[:8], keep_known=0.9) is None
