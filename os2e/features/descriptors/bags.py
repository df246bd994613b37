"""Bags of visual words: a codebook, and counts of its words on 1×1, 2×2 and 3×1 grids."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from os2e import progress
from os2e.arrays import FloatArray
from os2e.features.descriptors.points import Points
from os2e.features.descriptors.sift import colour_sift, mosift
from os2e.features.descriptors.trajectories import trajectories
from os2e.features.settings import Bag
from os2e.media.clips import Clip, UnreadableClipError, open_clip
from os2e.parallel import ahead

EXTRACTORS: dict[Bag, Callable[[Clip, float, float], Iterator[Points]]] = {
    "trajectories": trajectories,
    "mosift": mosift,
    "colour-sift": colour_sift,
}
CELLS = 1 + 4 + 3
_SAMPLED_CLIPS, _SAMPLED_SECONDS, _POINTS_A_WORD, _EPOCHS = 100, 2.5, 16, 4


def fit_codebook(bag: Bag, locations: Sequence[str], words: int, seed: int) -> FloatArray:
    """k-means on the middle of some clips: (words, values). Few points make fewer words."""
    from sklearn.cluster import KMeans

    chosen = np.random.default_rng(seed).permutation(len(locations))[:_SAMPLED_CLIPS].tolist()
    quota = math.ceil(_POINTS_A_WORD * words / len(chosen))

    def sampled(place: int) -> list[FloatArray]:
        try:
            with open_clip(locations[place]) as clip:
                start = max(clip.seconds - _SAMPLED_SECONDS, 0) / 2
                found = [p.descriptors for p in EXTRACTORS[bag](clip, start, clip.seconds - start)]
        except UnreadableClipError:
            return []  # it is listed when its features are taken
        rng = np.random.default_rng([seed, place])
        return [rng.permutation(np.concatenate(found))[:quota]] if found else []

    samples = [sample for some in ahead(sampled, progress.tracked(chosen)) for sample in some]
    if not samples:
        return np.empty((0, 0), dtype=np.float32)
    points = np.unique(np.concatenate(samples), axis=0)
    count = min(words, math.ceil(len(points) / 4))
    kmeans = KMeans(count, init="random", n_init=1, max_iter=_EPOCHS, random_state=seed)
    return np.asarray(kmeans.fit(points).cluster_centers_)


def count_words(bag: Bag, clip: Clip, codebook: FloatArray, edges: FloatArray) -> FloatArray:
    """Count each word in each cell of each moment, a frame at a time: (moments, CELLS × words).

    `edges` are the moments' starts, and then the clip's end.
    """
    moments = len(edges) - 1
    counts = np.zeros((moments, CELLS, max(len(codebook), 1)), dtype=np.float32)
    lengths = np.square(codebook).sum(axis=1) / 2
    for seconds, places, points in EXTRACTORS[bag](clip, 0, clip.seconds) if codebook.size else ():
        words = (points @ codebook.T - lengths).argmax(axis=1)
        moment = np.searchsorted(edges[1:-1], seconds, side="right")
        across, down = places.clip(0, 0.999).T
        for cell in (0, 1 + 2 * (down >= 0.5) + (across >= 0.5), 5 + (3 * down).astype(int)):
            np.add.at(counts[moment], (cell, words), 1)
    return counts.reshape(moments, -1)
