"""Time and memory of the steps that touch every photo, at WIDER's size and a tenth of it.

    python benchmarks/scale.py [PHOTOS ...]

The pictures are random blotches, and the scores random numbers: no network is run.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from os2e.components.ingest import content_digest
from os2e.data.audit import audit
from os2e.data.datasets import list_photos
from os2e.data.ingest import ingest
from os2e.data.pack import Pack
from os2e.data.settings import PhotoSettings, SplitSettings
from os2e.evaluation import metrics
from os2e.evaluation.intervals import intervals
from os2e.inference.ensemble_weights import guarded_fusion
from os2e.parallel import ahead

from command import home
from turns import take_turns

EVENTS, MEMBERS = 61, 8


def draw(folder: Path, count: int) -> None:
    def one(number: int) -> None:
        blotches = np.random.default_rng(number).integers(0, 256, (5, 6, 3), dtype=np.uint8)
        picture = Image.fromarray(blotches).resize((341, 256), Image.Resampling.BILINEAR)
        picture.save(folder / str(number % EVENTS) / f"{number}.jpg")

    for event in range(EVENTS):
        (folder / str(event)).mkdir(parents=True)
    list(ahead(one, range(count)))


def reuse_check(root: Path) -> None:
    content_digest(list_photos(str(root / "photos"), PhotoSettings()).photos)


def ingest_and_split(root: Path) -> None:
    (root / "pack").mkdir()
    listed = list_photos(str(root / "photos"), PhotoSettings()).photos
    ingest(listed, root / "pack", PhotoSettings(), split=SplitSettings(test=0.5), make_test=True)


def duplicate_search(root: Path) -> None:
    audit([Pack(root / "pack")], [])


def fusion_and_metrics(root: Path) -> None:
    from scipy.special import softmax

    pack, rng = Pack(root / "pack"), np.random.default_rng(0)

    def scores(labels: np.ndarray) -> dict[str, np.ndarray]:
        signal = np.eye(EVENTS, dtype=np.float32)[labels, None]
        noise = partial(rng.standard_normal, (len(labels), 2, EVENTS), np.float32)
        return {f"{at % 2}/{at}": softmax(signal + noise(), axis=2) for at in range(MEMBERS)}

    held, test = (pack.labels()[pack.rows(split)] for split in ("val", "test"))
    probabilities = guarded_fusion(scores(held), held, 10).probabilities(scores(test))
    intervals(probabilities, metrics.Truth(test))


STEPS = {
    "first hashing": reuse_check,
    "reuse check": reuse_check,
    "ingest and split": ingest_and_split,
    "duplicate search": duplicate_search,
    "fusion and metrics": fusion_and_metrics,
}


def _answering(step: Callable[[Path], None], root: Path) -> list:
    return [step(root)]


def main(sizes: list[int]) -> None:
    for count in sizes:
        with TemporaryDirectory() as scratch, home(fresh=True):
            draw(Path(scratch, "photos"), count)
            os.sync()
            time.sleep(2.2)  # younger files' digests are not remembered
            for name, step in STEPS.items():
                result = take_turns({"": partial(partial, _answering, step)}, [Path(scratch)])[""]
                seconds = result.seconds[0]
                print(
                    f"{count:7} {name:20} {seconds:6.1f} s  {1e6 * seconds / count:5.0f} µs a photo"
                    f"  {result.peak_mb:5.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [5_000, 50_000])
