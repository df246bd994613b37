import numpy as np
import pytest
from scipy.special import softmax
from sklearn.svm import LinearSVC

from os2e.arrays import unit_rows
from os2e.evaluation import response_svm
from os2e.evaluation.metrics import Truth
from os2e.evaluation.response_svm import response_baselines, svm_scores


def responses(labels, concepts, seed):
    centres = np.random.default_rng(0).normal(size=(labels.max() + 1, concepts))
    noise = np.random.default_rng(seed).normal(size=(len(labels), concepts))
    return softmax(1.5 * (centres[labels] + noise), axis=1).astype(np.float32)


@pytest.mark.parametrize(
    ("sizes", "concepts"),
    [([8] * 30, 50), ([5] * 10, 200), ([200, 60, 20, 5], 40), ([90, 10], 40), ([20] * 5, 3)],
    ids=["many events", "few photos", "unbalanced", "two events", "few concepts"],
)
def test_the_svms_agree_with_scikit_learns(sizes, concepts):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    train, test = responses(labels, concepts, 1), responses(labels, concepts, 2)
    svm = LinearSVC(C=1, class_weight="balanced", dual=False, tol=1e-6)
    expected = svm.fit(unit_rows(train), labels).decision_function(unit_rows(test))
    expected = expected if expected.ndim == 2 else np.c_[-expected, expected]
    found = svm_scores(train, labels, test)
    assert np.abs(found - expected).mean() < 0.01
    assert (found.argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.98


def test_without_a_stream_there_are_no_baselines():
    labels = np.arange(6) % 2
    found = response_baselines({}, labels, {}, Truth(labels), {}, seed=0)
    assert (found.streams, found.combined, found.curves) == ({}, None, {})


def test_large_data_is_sampled_and_a_rare_event_survives(monkeypatch):
    fits = []

    def spy(train, labels, test):
        fits.append((len(train), len(set(labels)), len(test)))
        return svm_scores(train, labels, test)

    monkeypatch.setattr(response_svm, "svm_scores", spy)
    labels = np.r_[np.arange(8000) % 70, 70]
    train, test = ({"objects": responses(labels, 12, seed)} for seed in (1, 2))
    response_baselines(train, labels, test, Truth(labels), {"objects": np.arange(3)}, seed=0)
    assert fits[0] == (5000, 71, 8001)
    assert set(fits[1:]) == {(1200, 64, 1200)}
