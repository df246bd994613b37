"""Deal a dataset's photos into folds, so that each can be scored by a fit that never saw it."""

from collections import defaultdict

import numpy as np

from os2e.arrays import IntArray
from os2e.data.dataset import Dataset
from os2e.data.settings import MAX_FOLDS

NEVER = -1
"""The fold of a photo that is never held out."""
_ENOUGH_PHOTOS = 1000
"""To fit a few weights and thresholds on. Further folds would only cost time."""


def deal_folds(dataset: Dataset, seed: int) -> IntArray:
    """Each photo's stratified fold: (photos,). Fold 0 is the validation split.

    Albums, groups and duplicates stay in one fold, and no fold holds the whole of an event.
    """
    labels, folds = dataset.labels(), np.full(len(dataset), NEVER)
    folds[dataset.rows("val")] = 0
    units = defaultdict(list)
    for row in np.random.default_rng(seed).permutation(dataset.rows("train")).tolist():
        unit = dataset.items[row].unit
        units[row if unit is None else unit].append(row)

    counts = np.zeros((MAX_FOLDS - 1, len(dataset.events)), dtype=np.int64)
    for rows in sorted(units.values(), key=len, reverse=True):
        emptiest = np.lexsort((counts.sum(axis=1), counts[:, labels[rows]].sum(axis=1)))[0]
        np.add.at(counts[emptiest], labels[rows], 1)
        folds[rows] = emptiest + 1
    whole = counts.max(axis=0) == np.bincount(labels[folds != NEVER], minlength=counts.shape[1])
    return np.where(whole[labels], NEVER, folds)


def judging(folds: IntArray, at_most: int) -> IntArray:
    """Keep the first folds that make enough held-out photos, `at_most`; the rest become NEVER."""
    if not (folds == 0).any():
        return np.full_like(folds, NEVER)
    held = np.bincount(folds[folds != NEVER]).cumsum()
    count = min(at_most, int(np.searchsorted(held, _ENOUGH_PHOTOS)) + 1)
    return np.where(folds < count, folds, NEVER)


def even_sample(labels: IntArray, count: int) -> IntArray:
    """Up to `count` rows in a fixed random order, taken from the labels in turn."""
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(ranks, kind="stable")[:count]]
