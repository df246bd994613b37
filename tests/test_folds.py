import numpy as np
import pytest
import torch

from os2e.data.folds import NEVER, deal_folds, judging
from os2e.data.pack import Catalogue, Pack
from os2e.inference.members import FINAL, fit_without, plan_fits
from os2e.inference.readings import load_reading
from os2e.networks.heads import Head
from os2e.networks.tensors import load_modules

from runs import only_plan, run_components


def pack_of(folder, events, splits, units=None):
    names = [str(row) for row in range(len(events))]
    catalogue = Catalogue(
        paths=names,
        digests=names,
        events=[str(event) for event in events],
        splits=list(splits),
        groups=[None] * len(names),
        rejected=[],
        units=units,
    )
    return Pack.write(folder, catalogue, np.zeros(0))


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_units_whole_and_leave_every_event_to_train_on(tmp_path, seed):
    rng = np.random.default_rng(seed)
    units = np.sort(rng.integers(0, 60, 150))
    events = rng.choice(8, 60, p=[0.5, 0.3, 0.1, 0.02, 0.02, 0.02, 0.02, 0.02])[units]
    splits = rng.choice(["train", "val", "test"], 60, p=[0.7, 0.15, 0.15])[units]
    splits[~np.isin(events, events[splits == "train"])] = "train"
    pack = pack_of(tmp_path, events, splits.tolist(), units.tolist())
    folds = deal_folds(pack, seed)

    assert all(len(set(folds[units == unit])) == 1 for unit in set(units))
    assert set(folds[splits == "test"]) <= {NEVER}
    assert set(np.flatnonzero(folds == 0)) <= set(pack.rows("val"))
    fits = plan_fits(pack, folds, tmp_path, refit=True)
    assert fits.pop(FINAL).tolist() == pack.rows("train", "val").tolist()
    for fold in range(5):
        rows = fits[fit_without(fold)]
        assert fold not in folds[rows]
        assert set(events[rows]) == set(events)


def test_folds_are_even_and_stop_at_enough_photos(tmp_path):
    def held(photos, at_most):
        splits = ["val" if row < photos / 5 else "train" for row in range(photos)]
        pack = pack_of(tmp_path, np.arange(photos) % 4, splits)
        folds = judging(deal_folds(pack, 0), at_most)
        return np.bincount(folds[folds != NEVER]).tolist()

    assert held(100, 5) == [20] * 5
    assert held(100, 2) == [20] * 2
    assert held(2000, 5) == [400] * 3
    assert held(6000, 5) == [1200]


def test_each_photo_is_scored_by_the_fit_that_left_it_out(photos, small):
    run = run_components(photos, small, "training.folds=5", "response_views.ratios=[keep]")
    reading, rows = load_reading([run.output("infer/objects/frozen/val")], None)
    assert rows.tolist() == list(range(64))
    features = torch.from_numpy(reading.features["objects"][:, 0]).float()

    for fold in range(5):
        state = load_modules(run.output("probe/objects") / fit_without(fold) / "probe.safetensors")
        scores = Head.stored(state["head"]).probabilities(features)
        gaps = np.abs(scores.detach().numpy() - reading.scores["objects/probe"][:, 0]).max(axis=1)
        assert gaps[reading.folds == fold].max() < gaps[reading.folds != fold].mean()

    members = run.summary.val_members
    assert run.summary.metrics["val_mean_accuracy"] >= members["objects/probe"].mean_accuracy


def test_the_users_own_validation_photos_judge_alone(own_photos, small):
    for folder in (own_photos / "train").iterdir():
        (own_photos / "val" / folder.name).mkdir(parents=True)
        (folder / "000.jpg").rename(own_photos / "val" / folder.name / "000.jpg")
    assert only_plan(own_photos, small).plan.job("probe/objects").config["folds"] == 1
