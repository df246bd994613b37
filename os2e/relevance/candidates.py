"""Turn one feature's scores of the related exemplars into label candidates (section 3.2)."""

import numpy as np

from os2e.arrays import FloatArray, IntArray


def vote(scores: FloatArray, *, levels: int, high_share: float, thresholds: int) -> IntArray:
    """Propose a label candidate for each threshold: scores (related,) -> (candidates, related).

    The best scores get the high level, R - 1, and never more than `high_share` of them. The others
    fill the levels below it evenly, down to 2.
    """
    count = len(scores)
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    cap = int(high_share * count + 1e-9)
    highs = np.unique(np.ceil(cap * np.arange(1, thresholds + 1) / thresholds).astype(int))[:, None]
    lower = levels - 2 - (ranks - highs) * (levels - 3) // np.maximum(count - highs, 1)
    return np.where(ranks < highs, levels - 1, np.maximum(lower, 2))


def joined(known: IntArray, voted: list[IntArray]) -> IntArray:
    """The union of the known and the voted candidates (eq. 11). Known ones keep their indices."""
    together = np.concatenate([known, *voted])
    firsts: dict[bytes, int] = {}
    for place, candidate in enumerate(together):
        firsts.setdefault(candidate.tobytes(), place)
    return together[list(firsts.values())]
