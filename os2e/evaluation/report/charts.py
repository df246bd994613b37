"""The geometry of the report's charts; the template draws it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from os2e.arrays import FloatArray

Points = Sequence[tuple[float, float]]
WIDTH, HEIGHT = 280, 150


class LineChart(NamedTuple):
    """A line chart in SVG coordinates. A tick is a position and its label."""

    lines: dict[str, str]
    """SVG points by series."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(series: Mapping[str, Points], *, log_x: bool = False) -> LineChart:
    """Lay out series of (x, y). The y axis starts at 0; a log x axis has a tick at each x."""
    xs = sorted({x for points in series.values() for x, _ in points})
    y_ticks = _ticks(max(y for points in series.values() for _, y in points))
    x_ticks = xs if log_x else [tick for tick in _ticks(xs[-1]) if tick <= xs[-1] and tick % 1 == 0]
    scale = math.log if log_x else float
    left, right = scale(x_ticks[0]), scale(xs[-1])

    def across(x: float) -> float:
        return round(WIDTH * (scale(x) - left) / (right - left or 1), 1)

    def down(y: float) -> float:
        return round(HEIGHT * (1 - y / y_ticks[-1]), 1)

    return LineChart(
        {
            name: " ".join(f"{across(x)},{down(y)}" for x, y in points)
            for name, points in series.items()
        },
        [(across(x), f"{x:g}") for x in x_ticks],
        [(down(y), f"{y:g}") for y in y_ticks],
    )


def precision_recall_path(precision: FloatArray, recall: FloatArray, steps: int = 50) -> str:
    """An SVG path around the area under a precision-recall curve, in a 100 × 100 square."""
    grid = np.linspace(0, 1, steps + 1)
    heights = precision[np.searchsorted(recall, (grid[:-1] + grid[1:]) / 2)]
    corners = (
        f"V{100 - 100 * y:.0f}H{100 * x:.0f}" for x, y in zip(grid[1:], heights, strict=True)
    )
    return f"M0,100{''.join(corners)}V100Z"


def _ticks(largest: float) -> list[float]:
    """Up to five round steps from 0 to at least `largest`."""
    largest = max(largest, 1e-6)
    unit = 10 ** math.floor(math.log10(largest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= largest)
    return [step * count for count in range(math.ceil(largest / step) + 1)]
