"""Sequential minimal optimisation of ½ αᵀQα over part of α, with Σα fixed and 0 ≤ α ≤ bound.

Q is never formed. Between two variables it is (K + δ(r = r')) × the candidates' agreement on their
signs, plus the ridge on the diagonal. Pairs are chosen by second-order gain (Fan, Chen and Lin).
"""

import numba
import numpy as np

from os2e.arrays import FloatArray, IntArray

_STEPS_A_VARIABLE = 100


@numba.njit(nogil=True, cache=True, error_model="numpy")
def descend(
    alpha: FloatArray,
    slopes: FloatArray,
    bounds: FloatArray,
    ridge: FloatArray,
    kernel: FloatArray,
    places: IntArray,
    boundaries: IntArray,
    agreement: FloatArray,
    patterns: IntArray,
    tolerance: float,
) -> None:
    """Change `alpha` and `slopes` (Qα) in place, until no pair's slopes differ by `tolerance`.

    Each variable has a place in `kernel`, a boundary r, and a pattern in `agreement`.
    """
    count = len(alpha)
    diagonal, first_row, second_row = np.empty(count), np.empty(count), np.empty(count)
    for at in range(count):
        diagonal[at] = kernel[places[at], places[at]] + 1 + ridge[at]

    def fill(row: FloatArray, of: int) -> None:
        similar, agreeing, boundary = kernel[places[of]], agreement[patterns[of]], boundaries[of]
        for at in range(count):
            extended = np.float64(similar[places[at]]) + (boundaries[at] == boundary)
            row[at] = extended * agreeing[patterns[at]]
        row[of] += ridge[of]

    for _ in range(_STEPS_A_VARIABLE * count):
        rising, lowest, highest = -1, np.inf, -np.inf
        for at in range(count):
            if slopes[at] < lowest and alpha[at] < bounds[at]:
                rising, lowest = at, slopes[at]
            if slopes[at] > highest and alpha[at] > 0:
                highest = slopes[at]
        if highest - lowest <= tolerance:
            return
        fill(first_row, rising)
        falling, best, step = -1, 0.0, 0.0
        for at in range(count):
            gap = slopes[at] - lowest
            if alpha[at] > 0 and gap > 0:
                curvature = max(diagonal[rising] + diagonal[at] - 2 * first_row[at], 1e-12)
                if gap * gap > best * curvature:
                    falling, best, step = at, gap * gap / curvature, gap / curvature
        fill(second_row, falling)
        room = bounds[rising] - alpha[rising]
        step = min(step, room, alpha[falling])
        alpha[rising] = bounds[rising] if step == room else alpha[rising] + step
        alpha[falling] -= step
        for at in range(count):
            slopes[at] += step * (first_row[at] - second_row[at])
