"""The 95% intervals: known values, invariants, and coverage by simulation."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED, UNSURE
from os2e.evaluation.comparison import Answers, difference
from os2e.evaluation.detection import rankings
from os2e.evaluation.intervals import (
    accuracy_estimates,
    estimates,
    interval,
    intervals,
    paired_interval,
)
from os2e.evaluation.metrics import Truth


def labelled(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


def one_hot(right, labels):
    events = labels.max() + 1
    return np.eye(events)[np.where(right, labels, (labels + 1) % events)]


def answers(scores, labels, order=slice(None)):
    photos = np.arange(len(labels)).astype(str)
    return Answers(photos[order], scores[order], labels[order], labels[:0])


def ranked(scores, roles):
    items, events = (np.arange(size).astype(str) for size in scores.shape)
    return rankings.Rankings(items, events, scores, roles, np.zeros(len(events)))


def reported(sizes, errors):
    labels = labelled(sizes)
    right = np.random.default_rng(0).permutation(len(labels)) >= errors
    return intervals(one_hot(right, labels), Truth(labels))


@pytest.mark.parametrize(
    ("sizes", "errors", "expected"),
    [
        ([1] * 5, 1, (0.284, 0.995)),
        ([10] * 5, 0, (0.929, 1)),
        ([1, 100], 0, (0.417, 1)),
        ([60] * 8, 14, (0.952, 0.984)),
        ([18] * 61, 428, (0.581, 0.639)),
    ],
)
def test_the_interval_of_mean_accuracy(sizes, errors, expected):
    assert reported(sizes, errors)["mean_accuracy"] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("sizes", [[1, 1], [1] * 7, [4] * 5])
def test_small_equal_classes_get_clopper_and_pearsons_interval(sizes):
    for errors in range(sum(sizes) + 1):
        exact = binomtest(sum(sizes) - errors, sum(sizes)).proportion_ci()
        assert reported(sizes, errors)["mean_accuracy"] == pytest.approx(tuple(exact))


def test_large_classes_add_no_width_by_differing_from_each_other():
    labels = labelled([1000, 1000])
    right = np.arange(2000) % 1000 < np.array([300, 950])[labels]
    margin = 1.96 * np.sqrt((0.3 * 0.7 + 0.95 * 0.05) / 1000) / 2
    expected = (0.625 - margin, 0.625 + margin)
    assert interval(accuracy_estimates(right, labels)) == pytest.approx(expected, abs=0.001)


def test_perfect_rankings_leave_room_below():
    assert reported([10] * 5, errors=0)["map"] == pytest.approx((0.025 ** (2 / 50), 1))
    positive = np.arange(3000)[:, None] < 5
    detector = ranked(positive.astype(float), np.where(positive, POSITIVE, NEGATIVE))
    assert interval(detector.map_estimates()) == pytest.approx((0.025 ** (1 / 5), 1))
    low, high = rankings.difference(detector, detector).changes["map"].interval
    assert (low, high) == pytest.approx((-0.435, 0.435), abs=0.001)


def test_runs_that_agree_on_a_few_photos_may_still_differ():
    labels = labelled([1] * 5)
    run = answers(one_hot(labels > 0, labels), labels)
    changes = difference(run, run).changes
    assert changes["mean_accuracy"].interval == pytest.approx((-0.435, 0.435), abs=0.001)
    assert changes["map"].interval == pytest.approx((-0.67, 0.67), abs=0.02)


def test_the_paired_interval_follows_the_photos_on_which_two_runs_disagree():
    labels = np.arange(400) % 2
    right = np.random.default_rng(0).random(400) < 0.5
    better = right.copy()
    better[np.flatnonzero(~right)[:20]] = True
    first = answers(one_hot(right, labels), labels)
    backward = answers(one_hot(better, labels), labels, order=slice(None, None, -1))
    change = difference(first, backward).changes["mean_accuracy"]
    margin = 1.96 * np.sqrt(0.05 * 0.95 / 400)  # unpaired, it would be three times as wide
    assert change.value == pytest.approx(0.05)
    assert change.interval == pytest.approx((0.05 - margin, 0.05 + margin), abs=0.004)


def test_unsure_items_do_not_count_and_related_ones_are_negatives():
    rng = np.random.default_rng(0)
    roles = rng.choice([POSITIVE, NEGATIVE, RELATED, UNSURE], (200, 1))
    scores, judged = rng.normal(roles == POSITIVE), roles[:, 0] != UNSURE
    plain = ranked(scores[judged], np.where(roles == POSITIVE, POSITIVE, NEGATIVE)[judged])
    expected = interval(plain.map_estimates())
    assert interval(ranked(scores, roles).map_estimates()) == pytest.approx(expected)


def test_every_interval_has_width_and_holds_its_estimate():
    rng = np.random.default_rng(0)
    for _ in range(300):
        events = rng.integers(1, 6)
        labels = labelled(rng.choice([1, 1, 2, 3, 40], events))
        truth = Truth(labels, background=rng.choice([None, 0]))
        # From always wrong to always right, and from no ties to nothing else.
        first, second = (
            rng.normal(rng.choice([-9, 0, 1, 9]) * np.eye(events)[labels]).round(digits)
            for digits in rng.choice([-2, 0, 6], 2)
        )
        before, after = (truth.figures(scores).model_dump() for scores in (first, second))
        olds, news = estimates(first, truth), estimates(second, truth)
        for name, value in before.items():
            assert olds[name][0].value == pytest.approx(value)
            for (low, high), inside, least in (
                (interval(olds[name]), value, 0),
                (paired_interval(olds[name], news[name]), after[name] - value, -1),
            ):
                assert least <= low < high - 0.001 and high <= 1
                assert low - 1e-9 <= inside <= high + 1e-9


def assert_covers(found, true, widest):
    """At least 93% hold `true`, within two standard errors, and on average they are narrow."""
    low, high = np.transpose(found)
    assert np.mean((low <= true) & (true <= high)) >= 0.93 - 2 * np.sqrt(0.93 * 0.07 / len(low))
    assert np.mean(high - low) < widest


@pytest.mark.parametrize(
    ("sizes", "accuracies", "widest"),
    [
        ([1] * 5, 0.8, 0.72),
        ([1] * 61, 0.3, 0.26),
        ([2] * 61, np.linspace(0.3, 0.995, 61), 0.19),
        ([5] * 8, 0.95, 0.18),
        ([20] * 5, 0.995, 0.05),
        ([100] * 8, 0.6, 0.074),
        ([1, 100], [0.82, 0.995], 0.66),
        ([1] + [100] * 60, [0.3] + [0.995] * 60, 0.06),
    ],
)
def test_coverage_of_mean_accuracy(sizes, accuracies, widest):
    rng, labels = np.random.default_rng(0), labelled(sizes)
    chances = np.broadcast_to(accuracies, len(sizes))[labels]
    samples = rng.random((500, len(labels))) < chances
    found = [interval(accuracy_estimates(right, labels)) for right in samples]
    assert_covers(found, np.mean(accuracies), widest)


@pytest.mark.parametrize(
    ("sizes", "lost", "gained", "widest"),
    [
        ([1] * 5, 0, 0.3, 1.2),
        ([2] * 61, 0.05, 0.15, 0.19),
        ([20] * 5, 0, 0.01, 0.08),
        ([100] * 8, 0.1, 0.1, 0.07),
        ([2, 100], 0.02, 0.2, 1),
    ],
)
def test_coverage_of_a_difference_in_mean_accuracy(sizes, lost, gained, widest):
    rng, labels = np.random.default_rng(0), labelled(sizes)
    found = [
        paired_interval(
            accuracy_estimates(draws < 0.6, labels),
            accuracy_estimates((lost <= draws) & (draws < 0.6 + gained), labels),
        )
        for draws in rng.random((500, len(labels)))
    ]
    assert_covers(found, gained - lost, widest)


def two_models(rng, signal):
    """Normal scores around `signal`, and a better model's, with similar errors."""
    shared, own = rng.standard_normal((2, *signal.shape))
    return signal + shared, 1.2 * signal + 0.9 * shared + np.sqrt(1 - 0.9**2) * own


def population_ap(scores, positive, prevalence):
    """From a large sample, whose items are weighted to that share of positives."""
    positive = positive[np.argsort(-scores)]
    hits = prevalence * positive.cumsum() / positive.sum()
    alarms = (1 - prevalence) * (~positive).cumsum() / (~positive).sum()
    return (hits / (hits + alarms))[positive].mean()


@pytest.mark.parametrize(
    ("events", "size", "separation", "mislabelled", "widest"),
    [
        (5, 1, 2, 0, (0.9, 1.55)),
        (20, 2, 1, 0, (0.52, 0.52)),
        (8, 5, 3.5, 0, (0.2, 0.31)),
        (2, 30, 5, 0.03, (0.19, 0.22)),
        (5, 100, 1.5, 0, (0.1, 0.066)),
    ],
)
def test_coverage_of_map_and_its_difference(events, size, separation, mislabelled, widest):
    rng = np.random.default_rng(0)

    def probabilities(labels):
        shown = (labels + (rng.random(len(labels)) < mislabelled)) % events
        return [
            softmax(each, axis=1) for each in two_models(rng, separation * np.eye(events)[shown])
        ]

    many, labels = labelled([100_000 // events] * events), labelled([size] * events)
    first, second = (
        np.mean([population_ap(scores[:, e], many == e, 1 / events) for e in range(events)])
        for scores in probabilities(many)
    )
    pairs = [
        [estimates(scores, Truth(labels))["map"] for scores in probabilities(labels)]
        for _ in range(200)
    ]
    assert_covers([interval(before) for before, _ in pairs], first, widest[0])
    assert_covers([paired_interval(*pair) for pair in pairs], second - first, widest[1])


@pytest.mark.parametrize(
    ("events", "positives", "negatives", "separation", "widest"),
    [
        (1, 1, 50, 2, (0.99, 1.95)),
        (1, 5, 200, 4, (0.62, 1)),
        (1, 20, 3000, 2.5, (0.49, 0.46)),
        (1, 40, 2, 1, (0.13, 0.17)),
        (1, 100, 500, 2, (0.175, 0.125)),
        (10, 3, 300, 1.5, (0.39, 0.45)),
    ],
)
def test_coverage_of_a_detectors_map_and_its_difference(
    events, positives, negatives, separation, widest
):
    rng = np.random.default_rng(0)
    positive = labelled([positives] * events + [negatives])[:, None] == np.arange(events)
    roles, many = np.where(positive, POSITIVE, NEGATIVE), np.arange(500_000) < 20_000
    first, second = (
        population_ap(scores, many, positive.mean())
        for scores in two_models(rng, separation * many)
    )
    pairs = [
        [ranked(scores, roles).map_estimates() for scores in two_models(rng, separation * positive)]
        for _ in range(200)
    ]
    assert_covers([interval(before) for before, _ in pairs], first, widest[0])
    assert_covers([paired_interval(*pair) for pair in pairs], second - first, widest[1])
