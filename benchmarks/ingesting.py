"""Contenders that shrink camera-sized JPEGs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from os2e.data.ingest import ingest
from os2e.data.listing import Listed
from os2e.data.settings import PhotoSettings
from os2e.parallel import THREADS

Work = Callable[[list[str]], list]


def camera_jpegs(photos: list[str], folder: Path) -> list[str]:
    """Enlarged to 4000×3000, with a sensor's noise, so that each is about 3 MB."""
    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    for number, photo in enumerate(photos):
        large = np.asarray(Image.open(photo).convert("RGB").resize((4000, 3000))) + noise
        Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(
            folder / f"{number}.jpg", quality=90
        )
    return [str(folder / f"{number}.jpg") for number in range(len(photos))]


def os2e_ingest() -> Work:
    """It also hashes and fingerprints each photo, and writes the pack."""

    def work(files: list[str]) -> list:
        with TemporaryDirectory() as scratch:
            listed = [Listed(path=file, location=file, event="") for file in files]
            pack = ingest(listed, Path(scratch), PhotoSettings())
            return [pack.pixels[row] for row in range(len(pack))]

    return work


def pillow_in_full() -> Work:
    def shrunk(file: str) -> np.ndarray:
        return np.asarray(Image.open(file).resize((341, 256), Image.Resampling.BICUBIC))

    pool = ThreadPoolExecutor(THREADS)
    return lambda files: list(pool.map(shrunk, files))
