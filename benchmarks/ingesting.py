"""Contenders that shrink camera-sized JPEGs."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from os2e.data.duplicates import fingerprint
from os2e.data.settings import PhotoSettings
from os2e.media.decoding import decode, open_photo, thumbnail
from os2e.parallel import THREADS, ahead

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


def os2e_decoding() -> Work:
    """As the stage `features` decodes: with a hash, fingerprint and thumbnail."""

    def shrunk(location: str) -> np.ndarray:
        with open_photo(location, None) as file:
            hashlib.file_digest(file, "sha256")
            pixels = decode(file, PhotoSettings().short_side_px)
        fingerprint(pixels)
        thumbnail(pixels, (240, 180), 80)
        return pixels

    return lambda files: list(ahead(shrunk, files))


def pillow_in_full() -> Work:
    def shrunk(file: str) -> np.ndarray:
        return np.asarray(Image.open(file).resize((341, 256), Image.Resampling.BICUBIC))

    pool = ThreadPoolExecutor(THREADS)
    return lambda files: list(pool.map(shrunk, files))
