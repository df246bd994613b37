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
    moved, offsets = np.zeros(factors.shape[1]), np.zeros(np.append(boundaries, 0).max() + 1)
    before = alpha.copy()
    for _ in range(_PASSES):
        order = np.argsort(rng.random(len(alpha)))
        for at in range(0, len(order) - 1, 2):
            one, other = order[at], order[at + 1]
            x, y = factors[items[one]], factors[items[other]]
            r, s = boundaries[one], boundaries[other]
            gap = slopes[one] + ridge[one] * (alpha[one] - before[one]) + signs[one] * offsets[r]
            gap -= slopes[other] + ridge[other] * (alpha[other] - before[other])
            gap -= signs[other] * offsets[s]
            curvature = 2 - 2 * signs[one] * signs[other] * (r == s) + ridge[one] + ridge[other]
            for k in range(len(moved)):
                between = signs[one] * x[k] - signs[other] * y[k]
                gap += between * moved[k]
                curvature += between * between
            step = abs(gap) / max(curvature, 1e-12)
            if gap < 0:
                step = _move(alpha, bounds, one, other, step)
            else:
                step = -_move(alpha, bounds, other, one, step)
            if step:
                offsets[r] += step * signs[one]
                offsets[s] -= step * signs[other]
                for k in range(len(moved)):
                    moved[k] += step * (signs[one] * x[k] - signs[other] * y[k])


@numba.njit(nogil=True, cache=True)
def _move(alpha: FloatArray, bounds: FloatArray, rising: int, falling: int, step: float) -> float:
    """As much of the step as the bounds allow. A variable that reaches one lands on it exactly."""
    room = bounds[rising] - alpha[rising]
    step = min(step, room, alpha[falling])
    alpha[rising] = bounds[rising] if step == room else alpha[rising] + step
    alpha[falling] -= step
    return step
