"""None of these."""

import csv
import io

import numpy as np
import pytest
from scipy.special import log_softmax

import os2e
from os2e.arrays import unit_rows
from os2e.inference.cues import EventStatistics
from os2e.inference.paths import Decisions, ExitRule
from os2e.inference.rejection import CONFIDENCE, Rejection, fit_rejection

from runs import command, run_components

SUBJECTS = unit_rows(np.random.default_rng(0).normal(size=(60, 64)))
"""The first five are the events. Each has a word, so the others' words are foreign."""
LABELS = np.arange(1000) % 5


def photos_of(subjects, seed, noise=0.15):
    blur = np.random.default_rng(seed).normal(size=(len(subjects), 64))
    return unit_rows(SUBJECTS[subjects] + noise * blur)


def cues_of(statistics, features):
    logs = log_softmax(10 * features @ statistics.prototypes.T, axis=1)
    own = statistics.cues(features, logs.argmax(axis=1))
    return {CONFIDENCE: logs.max(axis=1)} | {f"a/{name}": values for name, values in own.items()}


def rejected(statistics, subjects, *, noise=0.15, **options):
    held_out = cues_of(statistics, photos_of(LABELS, 2, noise))
    rejection = fit_rejection(held_out, 0.95, **options)
    return rejection.score(cues_of(statistics, photos_of(subjects, 3, noise))) < rejection.threshold


def test_the_stated_share_is_kept_and_other_subjects_are_turned_away():
    statistics = EventStatistics.of(photos_of(LABELS, 1), LABELS)
    assert 0.02 < rejected(statistics, np.tile(LABELS, 5)).mean() < 0.055
    assert rejected(statistics, LABELS + 5).mean() > 0.95


def test_foreign_words_turn_away_more_where_the_photos_vary_widely():
    features, others = photos_of(LABELS, 1, 0.3), 5 + np.arange(1000) % 55
    plain = EventStatistics.of(features, LABELS)
    worded = EventStatistics.of(features, LABELS, 20 * SUBJECTS, 20 * SUBJECTS[:5])
    without = rejected(plain, others, noise=0.3).mean()
    assert rejected(worded, others, noise=0.3, named=["a"]).mean() > without + 0.02


def test_an_event_with_a_meaningless_name_does_not_bear_all_the_rejections():
    names = 20 * np.vstack([SUBJECTS[:4], np.zeros(64)])
    statistics = EventStatistics.of(photos_of(LABELS, 1), LABELS, 20 * SUBJECTS, names)
    away = rejected(statistics, LABELS, named=["a"])
    assert away[LABELS == 4].sum() < 0.5 * away.sum()


def test_few_photos_seldom_set_a_threshold_that_keeps_too_few():
    def threshold(seed, count):
        uniform = {CONFIDENCE: np.random.default_rng(seed).random(count)}
        return (found := fit_rejection(uniform, 0.95)) and found.threshold / found.weights[
            CONFIDENCE
        ]

    assert np.mean([threshold(seed, 100) <= 0.05 for seed in range(300)]) > 0.93
    assert threshold(0, 19) and threshold(0, 18) is None


def test_where_other_pictures_lie_far_off_more_is_kept():
    statistics = EventStatistics.of(photos_of(LABELS, 1, 0.05), LABELS)
    assert not rejected(statistics, LABELS, noise=0.05, ceiling=12).any()
    assert rejected(statistics, LABELS + 5, noise=0.05, ceiling=12).all()


def test_a_rejected_photos_scores_keep_their_order_and_lose_their_certainty():
    sure = np.tile([0.001, 0.99, 0.009], (3, 1))
    shown = Rejection(weights={}, threshold=5).flattened(sure, np.array([5, 4.9, -1000]))
    assert shown[0] == pytest.approx(sure[0]) and shown[2].max() < shown[1].max() < 0.5
    assert shown.sum(axis=1) == pytest.approx(1)
    assert (shown.round(6).argsort(axis=1) == [0, 2, 1]).all()


def test_the_early_exit_settles_only_what_is_clearly_known_or_clearly_not():
    sure, scores = np.tile([0.99, 0.01], (4, 1)), np.array([0, 3, 6, 9])
    rule = ExitRule(threshold=0.9, known_from=7, unknown_below=2)
    assert rule.settles(Decisions(sure, sure, scores < 5, scores)).tolist() == [1, 0, 0, 1]


def test_a_declined_photo_shows_no_certainty_on_any_path(photos, config):
    run = run_components(photos, config, "package.keep_known=0.5")
    model, files = os2e.load(run.bundle), sorted((photos / "test").glob("*/*"))[::2]
    declined = {}
    for path, options in {"default": {}, "fast": {"fast": True}, "exact": {"exact": True}}.items():
        usual, forced = (model.predict(files, **options, always_answer=a) for a in (False, True))
        declined[path] = [answer["event"] is None for answer in usual]
        assert 0 < sum(declined[path]) < len(files)
        for answer, other in zip(usual, forced, strict=True):
            assert answer["closest"] == other["event"]
            assert (answer["scores"] == other["scores"]) == bool(answer["event"])
            assert answer["event"] or max(answer["scores"].values()) < 0.44
    assert declined["exact"] == declined["default"]
    rows = csv.DictReader(io.StringIO(command("predict", run.bundle, *files, "--csv").stdout))
    assert max(float(row["probability"]) for row in rows if not row["event"]) < 0.44


def test_the_run_reports_what_predict_answers(trained, photos):
    answers = os2e.load(trained.bundle).predict(photos / "test")
    outcomes = [
        "declined" if not a["event"] else "right" if f"/{a['event']}/" in a["path"] else "wrong"
        for a in answers
    ]
    for outcome in ("right", "wrong", "declined"):
        assert trained.summary.metrics[f"{outcome}_share"] == outcomes.count(outcome) / 16
