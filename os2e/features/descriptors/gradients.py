"""Optical flow and orientation histograms, from which the motion features are built."""

import cv2
import numpy as np

from os2e.arrays import FloatArray, Pixels

BINS = 8
_MIN_SIDE = 32


def grey(pixels: Pixels, short_side: int | None = None) -> Pixels:
    """RGB to greyscale, resized to `short_side` but to no less than optical flow needs."""
    scale = max(short_side or min(pixels.shape[:2]), _MIN_SIDE) / min(pixels.shape[:2])
    plain = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(plain, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def flow(before: Pixels, after: Pixels) -> FloatArray:
    """How far each pixel moves, across and down, by Farnebäck's method: (height, width, 2)."""
    if before.shape != after.shape:  # a stream may change its size
        return np.zeros((*before.shape, 2), dtype=np.float32)
    return np.asarray(cv2.calcOpticalFlowFarneback(before, after, None, 0.5, 3, 9, 2, 5, 1.1, 0))


def directions(across: FloatArray, down: FloatArray) -> FloatArray:
    """Orientation histograms: each vector's length, split between its two nearest bins.

    The components `across` and `down` are (height, width). Returns (height, width, BINS).
    """
    length, angle = (each.ravel() for each in cv2.cartToPolar(across.copy(), down.copy()))
    angle *= BINS / (2 * np.pi)
    lower, cells = angle.astype(np.int32), np.arange(0, BINS * len(angle), BINS)
    upper_part = length * (angle - np.floor(angle))
    maps = np.zeros(BINS * len(angle), dtype=np.float32)
    maps[cells + lower % BINS], maps[cells + (lower + 1) % BINS] = length - upper_part, upper_part
    return maps.reshape(*across.shape, BINS)


def gradient_directions(plane: Pixels | FloatArray) -> FloatArray:
    """Gradient orientation maps: for HOG from an image, for MBH from a component of the flow."""
    across, down = (cv2.Sobel(plane, cv2.CV_32F, dx, 1 - dx, ksize=1) for dx in (1, 0))
    return directions(across, down)


def flow_directions(moves: FloatArray) -> list[FloatArray]:
    """Orientation maps of optical flow: for HOF, for MBH in x, and for MBH in y."""
    across, down = cv2.split(moves)
    return [directions(across, down), gradient_directions(across), gradient_directions(down)]


def cell_sums(maps: FloatArray, centres: FloatArray, sides: FloatArray, cells: int) -> FloatArray:
    """Sums over `cells` × `cells` parts of squares: (squares, cells², channels).

    `centres` is (squares, 2), across and down, and `sides` (squares,), both in pixels.
    """
    totals = cv2.integral(maps, sdepth=cv2.CV_64F).reshape(len(maps) + 1, -1, maps.shape[2])
    edges = centres[:, :, None] + sides[:, None, None] * np.linspace(-0.5, 0.5, cells + 1)
    across, down = (edges[:, a].round().astype(int).clip(0, maps.shape[1 - a]) for a in (0, 1))
    sums = np.diff(np.diff(totals[down[:, :, None], across[:, None]], axis=1), axis=2)
    return np.asarray(sums.reshape(len(centres), cells**2, maps.shape[2]).clip(min=0), np.float32)
