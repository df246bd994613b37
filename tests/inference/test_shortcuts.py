import json

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import average_precision_score

import os2e
from os2e.backbones import int8
from os2e.backbones.engine import Engine
from os2e.environment import runs_int8
from os2e.errors import UserError
from os2e.inference.fusion import equal_fusion
from os2e.inference.paths import ExitRule, InferencePath
from os2e.inference.trials import Validator
from os2e.inference.view_scores import ViewScores

from runs import BOTH_VIEWS, command, run_components
from test_fusion import member
from test_results import table

LABELS, LOSS = np.arange(2000) % 5, 0.0025


def test_a_trial_passes_small_noise_and_fails_harm():
    exact = member(LABELS, 2, 0)[:, 0]
    validator, noise = (
        Validator(exact, LABELS, 0, LOSS),
        np.random.default_rng(1).normal(size=exact.shape),
    )
    slight, heavy = (
        validator.trial("", softmax(np.log(exact) + k * noise, 1)) for k in (0.05, 0.5)
    )
    assert slight.kept and slight.same_answers < 1
    assert not heavy.kept and heavy.expected_loss > 0.005


def test_a_shortcut_may_not_take_the_model_below_its_probe():
    exact = member(LABELS, 2, 0)[:, 0]
    exact[0] = [0.5, 0.49, 0.01, 0, 0]
    shortcut = np.vstack([[0, 1, 0, 0, 0], exact[1:]])
    passed = Validator(exact, LABELS, 0, LOSS).trial("", shortcut)
    assert passed.kept
    assert not Validator(exact, LABELS, passed.exact_accuracy, LOSS).trial("", shortcut).kept


def test_the_fewer_the_held_out_photos_the_more_take_the_full_path_though_none_would_gain():
    def settled(count):
        scores = {"a/data": member(LABELS, 3, 0)[:count]}
        path = InferencePath(fusion=equal_fusion(["a/data"]), rejection=None)
        scored = ViewScores(scores, {}, 0 * LABELS[:count], np.arange(count))
        validator = Validator(scores["a/data"][:, 0], LABELS[:count], 0, LOSS)
        return validator.earliest_exit(path, path, scored)[1].settled

    assert settled(100) <= 0.8 < 0.9 < settled(2000)


def test_the_exit_comes_later_for_a_weaker_early_path_and_never_for_a_misleading_one():
    def threshold(early):
        scores = {"a/data": early, "b/data": member(LABELS, 2, 0)}
        short, full = (
            InferencePath(fusion=equal_fusion([name]), rejection=None) for name in scores
        )
        validator = Validator(scores["b/data"][:, 0], LABELS, 0, LOSS)
        rule, _ = validator.earliest_exit(
            full, short, ViewScores(scores, {}, 0 * LABELS, np.arange(len(LABELS)))
        )
        return rule and rule.threshold

    assert threshold(member(LABELS, 2, 0)) <= 0.75
    assert threshold(member(LABELS, 1, 1)) >= 0.8
    assert threshold(member(np.roll(LABELS, 1), 4, 1)) is None


@pytest.fixture(scope="module")
def hasty(photos, config):
    """Enough held-out photos for trials, and a fusion that keeps both streams and views."""
    return run_components(
        photos,
        config,
        "training.folds=5",
        "fusion.method=equal",
        "regimes=[initialization]",
        "training.trial=false",
        *BOTH_VIEWS,
    )


def scores_of(answers):
    return np.array([list(answer["scores"].values()) for answer in answers])


def test_the_run_reports_the_paths_that_predict_takes(hasty, photos):
    recogniser, metrics = os2e.load(hasty.bundle, device="cpu"), hasty.summary.metrics
    shortcuts = recogniser.manifest.shortcuts
    assert shortcuts.exit_rule and shortcuts.int8 == ["scenes"] * runs_int8()
    assert {trial.photos for trial in shortcuts.trials} == {64}

    default = scores_of(recogniser.predict(photos / "test"))
    stored = [[float(p) for p in list(row.values())[2:]] for row in table(hasty, "predictions")]
    assert default == pytest.approx(np.array(stored), abs=5e-3)
    printed = command("predict", hasty.bundle, photos / "test", "--fast", "--json").stdout
    truth = np.eye(4).repeat(4, axis=0)
    fast = scores_of(json.loads(printed))
    assert metrics["map_fast"] == pytest.approx(average_precision_score(truth, fast))
    assert "early exit at" in (hasty.folder / "report.html").read_text(encoding="utf-8")


def test_only_doubted_photos_get_more_than_one_view_whatever_their_batch(
    hasty, photos, monkeypatch
):
    recogniser, files = os2e.load(hasty.bundle), sorted((photos / "test").glob("*/*"))
    passes, encode = [], Engine.encode
    monkeypatch.setattr(Engine, "encode", lambda self, x: passes.append(len(x)) or encode(self, x))
    early = recogniser.predict(files, fast=True)
    assert passes == [16]

    ranked = np.sort(scores_of(early), axis=1)
    leads = ranked[:, -1] / ranked[:, -2:].sum(axis=1)
    rule = ExitRule(threshold=np.median(leads))
    shortcuts = recogniser.manifest.shortcuts.model_copy(update={"exit_rule": rule})
    recogniser.manifest = recogniser.manifest.model_copy(update={"shortcuts": shortcuts})
    stands = (leads >= rule.threshold) & [bool(answer["event"]) for answer in early]
    passes.clear()
    together = scores_of(recogniser.predict(files))
    assert passes == [16] + 3 * [16 - stands.sum()]
    assert (np.abs(together - scores_of(early)).max(axis=1) < 1e-6).tolist() == stands.tolist()
    alone = scores_of([recogniser.predict(file)[0] for file in files])
    assert alone == pytest.approx(together, abs=1e-5)


def test_on_another_kind_of_cpu_a_bundle_runs_in_floats(hasty, photos, monkeypatch):
    usual = scores_of(os2e.load(hasty.bundle).predict(photos / "test", fast=True))
    monkeypatch.setattr(int8, "runs_int8", lambda: False)
    recogniser = os2e.load(hasty.bundle)
    assert not recogniser.ensemble.stream("scenes").engine.in_int8
    assert scores_of(recogniser.predict(photos / "test", fast=True)) == pytest.approx(
        usual, abs=0.1
    )


def test_few_photos_prove_no_shortcut(trained):
    shortcuts = os2e.load(trained.bundle).manifest.shortcuts
    assert (shortcuts.exit_rule, shortcuts.trials) == (None, [])
    with pytest.raises(UserError, match="one of fast and exact"):
        os2e.load(trained.bundle).predict([], fast=True, exact=True)


def test_crops_are_pooled_only_if_that_passes_its_trial(photos, small, monkeypatch):
    grid = ("inference.views.grid=2", "inference.views.sizes_px=[256]", "training.folds=5")
    run = run_components(photos, small, *grid, "package.shortcuts=[pooled-crops]")
    recogniser = os2e.load(run.bundle)
    (trial,) = recogniser.manifest.shortcuts.trials
    assert trial.shortcut == "pooled crops objects"
    passes, encode = [], Engine.encode
    monkeypatch.setattr(Engine, "encode", lambda self, x: passes.append(len(x)) or encode(self, x))
    recogniser.predict(next((photos / "test").glob("*/*")))
    assert set(passes) == {1 if trial.kept else 4}


def test_a_model_that_may_not_use_them_never_predicts_in_8_bits(photos, small, clip):
    network = f"streams.objects.source={clip[0].model_dump_json()}"
    run = run_components(photos, small, network, "package.shortcuts=[]")
    assert (run.bundle / "objects" / "int8.safetensors").exists() == runs_int8()
    assert not os2e.load(run.bundle).ensemble.stream("objects").engine.in_int8
