"""Find photos that are copies of each other: resized, recompressed or slightly retouched."""

import numpy as np
import scipy.fft
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from os2e.arrays import BoolArray, IntArray, Pixels, unit_rows

SIDE = 16
"""A fingerprint is the photo shrunk to this many pixels each way."""
_MAX_HASH_DISTANCE = 10
_MIN_CORRELATION = 0.92
_MAX_COLOUR_SHIFT = 24
_ORDERS, _NEIGHBOURS = 48, 6


def fingerprint(pixels: Pixels) -> Pixels:
    """Shrink a photo to the thumbnail that is compared: (height, width, 3) -> (SIDE, SIDE, 3)."""
    return np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BOX))


def duplicate_sets(fingerprints: Pixels) -> IntArray:
    """A number for each photo, shared by copies: (photos, SIDE, SIDE, 3) -> (photos,).

    Takes O(n log n): the photos are sorted by their perceptual hashes under many shuffles of the
    bits, and only neighbours in one of those orders are compared.
    """
    count = len(fingerprints)
    flat = fingerprints.reshape(count, SIDE * SIDE * 3)
    _, first, distinct = np.unique(flat, axis=0, return_index=True, return_inverse=True)
    fingerprints = fingerprints[first]
    pairs = _close_hashes(_hash_bits(fingerprints))
    alike = [
        chunk[_look_alike(fingerprints[chunk[:, 0]], fingerprints[chunk[:, 1]])]
        for chunk in np.array_split(pairs, len(pairs) // 4096 + 1)
    ]
    return connected(len(first), np.concatenate(alike))[distinct]


def connected(count: int, pairs: IntArray) -> IntArray:
    """Label the connected components of a graph of `count` nodes with edges `pairs`: (count,)."""
    graph = coo_array((np.ones(len(pairs), dtype=bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _hash_bits(fingerprints: Pixels) -> BoolArray:
    """Which of the 64 lowest frequencies lie above their median: (photos, 64)."""
    grey = fingerprints.mean(axis=3, dtype=np.float32)
    low = scipy.fft.dctn(grey, axes=(1, 2))[:, :8, :8].reshape(-1, 64)
    return np.asarray(low > np.median(low, axis=1, keepdims=True))


def _close_hashes(bits: BoolArray) -> IntArray:
    shuffles = np.random.default_rng(0)
    found = np.empty(0, dtype=np.int64)
    for _ in range(_ORDERS):
        shuffled = np.ascontiguousarray(bits[:, shuffles.permutation(64)])
        hashes = np.packbits(shuffled, axis=1).view(">u8").ravel().astype(np.uint64)
        order = np.argsort(hashes, kind="stable")
        for gap in range(1, _NEIGHBOURS + 1):
            left, right = order[:-gap], order[gap:]
            close = np.bitwise_count(hashes[left] ^ hashes[right]) <= _MAX_HASH_DISTANCE
            low, high = np.sort([left[close], right[close]], axis=0)
            found = np.union1d(found, low * len(bits) + high)
    return np.stack(np.divmod(found, max(len(bits), 1)), axis=1)


def _look_alike(left: Pixels, right: Pixels) -> BoolArray:
    pair = np.stack([left, right]).astype(np.float32)
    colours = pair.mean(axis=(2, 3), keepdims=True)
    patterns = unit_rows((pair - colours).reshape(2, len(left), SIDE * SIDE * 3))
    same_pattern = (patterns[0] * patterns[1]).sum(axis=1) >= _MIN_CORRELATION
    same_colour = np.abs(colours[0] - colours[1]).max(axis=(1, 2, 3)) <= _MAX_COLOUR_SHIFT
    return np.asarray(same_pattern & same_colour)
