from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from os2e.evaluation import metrics, tables
from os2e.evaluation.metrics import Truth
from os2e.evaluation.response_svm import response_baselines
from os2e.inference.fusion import equal_fusion
from os2e.inference.settings import FusionSettings
from os2e.inference.view_scores import ViewScores

SCORES = np.array([[0.9, 0.1, 0], [0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.3, 0.5, 0.2]])
LABELS = np.array([0, 1, 0, 0])


def test_accuracies_on_a_case_worked_on_paper():
    assert metrics.confusion(SCORES, LABELS).tolist() == [[1, 2, 0], [1, 0, 0], [0, 0, 0]]
    assert metrics.mean_accuracy(SCORES, LABELS) == pytest.approx((1 / 3 + 0) / 2)
    assert metrics.top_k_accuracy(SCORES, LABELS, 1) == 0.25
    assert metrics.top_k_accuracy(SCORES, LABELS, 2) == 1
    assert metrics.calibration_error(SCORES, LABELS) == pytest.approx((0.1 + 0.6 + 0.7 + 0.5) / 4)


def test_the_two_average_precisions_on_a_case_worked_on_paper():
    # Ranked hit, miss, hit, hit: precisions 1, 2/3 and 3/4, of which ChaLearn lifts 2/3 to 3/4.
    positive = LABELS == 0
    assert metrics.average_precision(SCORES[:, 0], positive) == pytest.approx(
        (1 + 2 / 3 + 3 / 4) / 3
    )
    assert metrics.chalearn_average_precision(SCORES[:, 0], positive) == pytest.approx(2.5 / 3)


def test_the_background_stays_out_of_map():
    assert metrics.mean_average_precision(SCORES, Truth(LABELS, background=0)) == pytest.approx(
        1 / 3
    )


@pytest.mark.parametrize("seed", range(5))
def test_metrics_equal_scikit_learns_with_ties(seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.random((60, 4)).round(1), rng.permutation(np.arange(60) % 7 % 4)
    assert metrics.average_precision(scores[:, 1], labels == 1) == pytest.approx(
        average_precision_score(labels == 1, scores[:, 1])
    )
    assert metrics.mean_accuracy(scores, labels) == pytest.approx(
        balanced_accuracy_score(labels, scores.argmax(axis=1))
    )


def test_two_streams_responses_together_tell_what_neither_can_alone():
    rng = np.random.default_rng(0)
    labels = np.arange(160) % 4
    halves = {"objects": labels // 2, "scenes": labels % 2}
    train, test = (
        {name: np.eye(20)[half] + 0.1 * rng.random((160, 20)) for name, half in halves.items()}
        for _ in range(2)
    )
    selected = dict.fromkeys(halves, np.arange(6))
    found = response_baselines(train, labels, test, Truth(labels), selected, seed=0)
    assert found.combined.mean_accuracy == 1
    assert all(0.35 < figures.mean_accuracy < 0.65 for figures in found.streams.values())
    assert found.curves["objects"].selected[0] > found.curves["objects"].random[0]


def test_top_k_breaks_ties_as_argmax_does():
    assert metrics.top_k_accuracy(np.ones((4, 4)), np.array([0, 1, 1, 3]), 2) == 0.75


@pytest.mark.parametrize(
    ("limit", "balanced", "expected"),
    [
        (21, True, [10, 10, 1]),
        (11, False, [8, 2, 1]),
        (2, False, [1, 1, 1]),
        (500, True, [80, 20, 1]),
    ],
)
def test_a_sample_keeps_every_class(limit, balanced, expected):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [80, 20, 1]))
    rows = metrics.sample_by_class(labels, limit, balanced=balanced)
    assert np.bincount(labels[rows]).tolist() == expected
    assert (np.diff(rows) > 0).all()


@pytest.mark.parametrize("cap", [10_000, 200])
def test_a_tables_streams_are_those_of_its_members_and_its_photos_are_capped(monkeypatch, cap):
    monkeypatch.setattr(tables, "_MAX_TEST_SCORES", cap)
    rng, labels = np.random.default_rng(0), np.arange(100) % 4
    scores = {f"{name}/knowledge": rng.dirichlet(np.ones(4), (100, 2)) for name in ("a", "b")}
    scored, dataset = (
        ViewScores(scores, {}, 0 * labels, np.arange(100)),
        Mock(labels=lambda: labels),
    )
    evidence = Mock(
        tested=scored,
        held_out=scored,
        branches=[scored],
        truth=Truth(labels),
        parts=[Mock(dataset=dataset)],
    )
    evidence.manifest.inference.views.all = ["centre", "whole"]
    table = tables.regimes_table(evidence, FusionSettings())
    assert table.columns == ["a", "b", "equal fusion", "fitted fusion"]
    assert table.sampled_photos == (50 if cap == 200 else None)
    if not table.sampled_photos:
        fused = equal_fusion(list(scores)).probabilities(scores)
        assert table.rows["knowledge",][2] == Truth(labels).figures(fused)
