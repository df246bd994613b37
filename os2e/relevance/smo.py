"""Sequential minimal optimisation of ½ αᵀQα over part of α, with Σα fixed and 0 ≤ α ≤ bound.

Q is never formed. Between two variables it is (K + δ(r = r')) × the candidates' agreement on their
signs, plus the ridge on the diagonal.
"""

import numba
import numpy as np

from os2e.arrays import FloatArray, IntArray

_STEPS_A_VARIABLE, _PASSES = 100, 4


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

    Each variable has a place in `kernel`, a boundary r, and a pattern in `agreement`. Pairs are
    chosen by second-order gain (Fan, Chen and Lin), so a step's cost grows with the variables.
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
        step = _move(alpha, bounds, rising, falling, step)
        for at in range(count):
            slopes[at] += step * (first_row[at] - second_row[at])


@numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def shuffle(
    alpha: FloatArray,
    slopes: FloatArray,
    bounds: FloatArray,
    ridge: FloatArray,
    factors: FloatArray,
    items: IntArray,
    boundaries: IntArray,
    signs: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Improve `alpha` in place by random pairs, at a cost that is linear in the variables.

    K is `factors` times its transpose, and all candidates agree on the variables' `signs`. Slopes
    are not kept up: each is read from how far w and θ have moved.
    """
    moved = np.zeros(factors.shape[1], dtype=factors.dtype)
    offsets = np.zeros(np.append(boundaries, 0).max() + 1)
    between, before, half = np.empty_like(moved), alpha.copy(), len(alpha) // 2
    for _ in range(_PASSES if half else 0):
        # Two runs of rows from random starts. Rows fetched one by one would wait for memory.
        first, lead = rng.integers(0, len(alpha)), rng.integers(0, half)
        for at in range(half):
            one, other = (first + at) % len(alpha), (first + half + (lead + at) % half) % len(alpha)
            x, y = factors[items[one]], factors[items[other]]
            r, s = boundaries[one], boundaries[other]
            a, b = factors.dtype.type(signs[one]), factors.dtype.type(signs[other])
            along = length = factors.dtype.type(0)
            for k in range(len(moved)):
                between[k] = a * x[k] - b * y[k]
                along += between[k] * moved[k]
                length += between[k] * between[k]
            gap = slopes[one] + ridge[one] * (alpha[one] - before[one]) + a * offsets[r]
            gap -= slopes[other] + ridge[other] * (alpha[other] - before[other]) + b * offsets[s]
            gap += along
            curvature = 2 - 2 * a * b * (r == s) + ridge[one] + ridge[other] + length
            step = abs(gap) / max(curvature, 1e-12)
            if gap < 0:
                step = _move(alpha, bounds, one, other, step)
            else:
                step = -_move(alpha, bounds, other, one, step)
            if step:
                offsets[r] += step * a
                offsets[s] -= step * b
                stride = factors.dtype.type(step)
                for k in range(len(moved)):
                    moved[k] += stride * between[k]


@numba.njit(nogil=True, cache=True)
def _move(alpha: FloatArray, bounds: FloatArray, rising: int, falling: int, step: float) -> float:
    """As much of the step as the bounds allow. A variable that reaches one lands on it exactly."""
    room = bounds[rising] - alpha[rising]
    step = min(step, room, alpha[falling])
    alpha[rising] = bounds[rising] if step == room else alpha[rising] + step
    alpha[falling] -= step
    return step
