"""Run a source network over a pack (section 3.1), keeping what later stages can reuse."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from os2e.arrays import IntArray, Pixels
from os2e.data.pack import Pack
from os2e.data.shelf import write_shelf
from os2e.inference.activations import activations_path
from os2e.inference.engine import FEATURES, Engine, Readout
from os2e.inference.settings import View
from os2e.networks import int8
from os2e.networks.heads import Head

_JUDGING_PHOTOS, _MIN_OVERLAP = 8, 0.9
TRIAL_PHOTOS = _JUDGING_PHOTOS + int8.CALIBRATION_PHOTOS


def in_int8_if_faithful(
    engine: Engine, head: Head, photos: Sequence[Pixels], views: Sequence[View]
) -> Engine:
    """The engine in 8 bits, if the responses of photos that did not calibrate it stay the same."""
    able = engine.device.type == "cpu" and int8.is_available() and int8.supports(engine.frozen)
    if not able or len(photos) < TRIAL_PHOTOS:
        return engine
    judging, calibrating = photos[:_JUDGING_PHOTOS], photos[_JUDGING_PHOTOS:]
    quick = engine.in_int8(engine.measure_ranges(calibrating, views))
    readouts = {"": Readout(engine.top, head.probabilities)}
    exact, tried = (
        each.read(judging, views, readouts)[""].mean(axis=1) for each in (engine, quick)
    )
    return quick if np.minimum(exact, tried).sum(axis=1).mean() >= _MIN_OVERLAP else engine


def write_responses(
    engine: Engine,
    head: Head,
    pack: Pack,
    rows: IntArray,
    views: Sequence[View],
    folder: Path,
    *,
    cache: bool,
) -> None:
    """Write responses.npy (photos, concepts) and features.npy (photos, features).

    Both are means over all crops. With `cache`, the frozen part's activations are kept for each
    view of a single crop.
    """
    readouts = {
        "responses": Readout(engine.top, head.to(engine.device).probabilities),
        FEATURES: engine.features,
    }
    chunks: dict[str, list[np.ndarray]] = {name: [] for name in readouts}
    with ExitStack() as stack:
        keep = {
            view: stack.enter_context(write_shelf(activations_path(folder, view)))
            for view in views
            if cache and view.grid == 1
        }
        for chunk in engine.read_pack(pack, rows, views, readouts, keep=keep):
            for name, values in chunk.items():
                chunks[name].append(values.mean(axis=1))
    for name, parts in chunks.items():
        np.save(folder / f"{name}.npy", np.concatenate(parts))
