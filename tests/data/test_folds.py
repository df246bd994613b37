import numpy as np
import pytest

from os2e.data.dataset import POSITIVE, Dataset, Item
from os2e.data.folds import NEVER, deal_folds, judging


def dataset_of(events, splits, units=None):
    rows = enumerate(zip(events, splits, units or [None] * len(events), strict=True))
    return Dataset(items=[Item(str(n), {str(e): POSITIVE}, s, unit=u) for n, (e, s, u) in rows])


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_units_whole_and_leave_every_event_to_train_on(seed):
    rng = np.random.default_rng(seed)
    units = np.sort(rng.integers(0, 60, 150))
    events = rng.choice(8, 60, p=[0.5, 0.3, 0.1, 0.02, 0.02, 0.02, 0.02, 0.02])[units]
    splits = rng.choice(["train", "val", "test"], 60, p=[0.7, 0.15, 0.15])[units]
    splits[~np.isin(events, events[splits == "train"])] = "train"
    dataset = dataset_of(events, splits.tolist(), units.tolist())
    folds = deal_folds(dataset, seed)

    assert all(len(set(folds[units == unit])) == 1 for unit in set(units))
    assert set(folds[splits == "test"]) <= {NEVER}
    assert set(np.flatnonzero(folds == 0)) <= set(dataset.rows("val"))
    for fold in range(5):
        assert set(events[(splits != "test") & (folds != fold)]) == set(events)


def test_folds_are_even_and_stop_at_enough_photos():
    def held(photos, at_most):
        splits = ["val" if row < photos / 5 else "train" for row in range(photos)]
        dataset = dataset_of(np.arange(photos) % 4, splits)
        folds = judging(deal_folds(dataset, 0), at_most)
        return np.bincount(folds[folds != NEVER]).tolist()

    assert held(100, 5) == [20] * 5
    assert held(100, 2) == [20] * 2
    assert held(2000, 5) == [400] * 3
    assert held(6000, 5) == [1200]
