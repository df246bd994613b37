"""Any number of distinct JPEGs in class folders, made from a few real photos."""

import random
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

WIDTH, HEIGHT = 384, 288
_SUFFIXES = {".jpg", ".jpeg", ".png"}


class Variants:
    """Numbered photos, dealt to the classes in turn. Each class has originals of its own."""

    def __init__(self, folder: Path, classes: int) -> None:
        files = (file for file in folder.rglob("*") if file.suffix.lower() in _SUFFIXES)
        # Photos of one real class stay together, so that there is something to learn.
        self.originals = sorted(files, key=lambda file: (file.parent.name, file))
        self.classes = classes
        if len(self.originals) < classes:
            raise SystemExit(
                f"{folder} has {len(self.originals)} JPEGs and PNGs, and needs one for each class"
            )

    def path(self, folder: Path, number: int) -> Path:
        return folder / f"class {number % self.classes:03}" / f"{number:07}.jpg"

    def write(self, folder: Path, numbers: range) -> None:
        by_original = defaultdict(dict)
        for number in numbers:
            turn, label = divmod(number, self.classes)
            start, end = (len(self.originals) * at // self.classes for at in (label, label + 1))
            original = self.originals[start + turn % (end - start)]
            by_original[original][number] = self.path(folder, number)
        with ProcessPoolExecutor() as pool:
            list(pool.map(_write_variants, by_original, by_original.values()))


def _write_variants(original: Path, paths: dict[int, Path]) -> None:
    photo = Image.open(original).convert("RGB")
    photo.thumbnail((2 * WIDTH, 2 * WIDTH))
    orientations = [photo, *map(photo.transpose, Image.Transpose)]
    for number, path in paths.items():
        rng = random.Random(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        # The comment keeps two crops of a blank wall from being one file.
        _variant(rng.choice(orientations), rng).save(path, quality=85, comment=str(number))


def _variant(photo: Image.Image, rng: random.Random) -> Image.Image:
    width, height = (max(1, round(side * rng.uniform(0.4, 0.9))) for side in photo.size)
    left, top = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
    red, green, blue = (rng.uniform(0.7, 1.3) for _ in range(3))
    crop = photo.crop((left, top, left + width, top + height))
    tinted = crop.convert("RGB", (red, 0, 0, 0, 0, green, 0, 0, 0, 0, blue, 0))
    return tinted.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
