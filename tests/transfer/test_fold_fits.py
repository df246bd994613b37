"""The fits that cross-validation makes."""

import numpy as np
import pytest
import torch

from os2e.backbones.heads import Head
from os2e.backbones.tensors import load_modules
from os2e.data.dataset import POSITIVE, Dataset, Item
from os2e.data.folds import deal_folds
from os2e.inference.view_scores import ViewScores
from os2e.transfer.members import FINAL, fit_without, plan_fits

from runs import only_plan, run_components


@pytest.mark.parametrize("seed", range(5))
def test_each_fit_leaves_out_its_fold_and_keeps_every_event(tmp_path, seed):
    splits = ["train", "train", "train", "val", "test"]
    events = np.array([*"ab" * 20, "c"])
    items = [Item(str(row), {str(e): POSITIVE}, splits[row % 5]) for row, e in enumerate(events)]
    dataset = Dataset(items=items)
    folds = deal_folds(dataset, seed)
    fits = plan_fits(dataset, folds, tmp_path, refit=True)
    assert fits.pop(FINAL).tolist() == dataset.rows("train", "val").tolist()
    for fold in range(5):
        rows = fits[fit_without(fold)]
        assert fold not in folds[rows]
        assert set(events[rows]) == set(events)


def test_each_photo_is_scored_by_the_fit_that_left_it_out(photos, small):
    run = run_components(photos, small, "training.folds=5", "response_views.ratios=[keep]")
    scored = ViewScores.load(run.output("infer/objects/frozen/val"))
    assert scored.rows.tolist() == list(range(64))
    features = torch.from_numpy(scored.features["objects"][:, 0]).float()

    for fold in range(5):
        state = load_modules(run.output("probe/objects") / fit_without(fold) / "probe.safetensors")
        scores = Head.stored(state["head"]).probabilities(features)
        gaps = np.abs(scores.detach().numpy() - scored.scores["objects/probe"][:, 0]).max(axis=1)
        assert gaps[scored.folds == fold].max() < gaps[scored.folds != fold].mean()

    members = run.summary.val_members
    assert run.summary.metrics["val_mean_accuracy"] >= members["objects/probe"].mean_accuracy


def test_the_users_own_validation_photos_judge_alone(own_photos, small):
    for folder in (own_photos / "train").iterdir():
        (own_photos / "val" / folder.name).mkdir(parents=True)
        (folder / "000.jpg").rename(own_photos / "val" / folder.name / "000.jpg")
    assert only_plan(own_photos, small).plan.job("probe/objects").config["folds"] == 1
