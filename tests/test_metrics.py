import numpy as np
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from os2e.evaluation import metrics
from os2e.evaluation.metrics import Truth
from os2e.evaluation.response_svm import response_baselines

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
