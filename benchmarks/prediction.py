"""Photos a second, from files to answers: the default, `--exact`, and CLIP on one crop.

    python benchmarks/prediction.py MODEL FOLDER

The three take turns, three times over, on the first photos of FOLDER. Loading is not timed.
"""

import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import open_clip
import torch
from PIL import Image

import os2e


@torch.no_grad()
def main(model: str, folder: Path) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    recogniser = os2e.load(model, device="cpu")
    clip, _, prepare = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    clip.eval()

    def one_crop(photos: list[Path]) -> None:
        for start in range(0, len(photos), 32):
            batch = [prepare(Image.open(photo)) for photo in photos[start : start + 32]]
            clip.encode_image(torch.stack(batch))

    ways = {
        "default": (recogniser.predict, files[:64]),
        "54 separate crops": (lambda photos: recogniser.predict(photos, exact=True), files[:3]),
        "CLIP, one crop": (one_crop, files[:64]),
    }
    rates = defaultdict(list)
    for _ in range(3):
        for name, (predict, photos) in ways.items():
            start = time.perf_counter()
            predict(photos)
            rates[name].append(len(photos) / (time.perf_counter() - start))
    for name, found in rates.items():
        ratio = statistics.median(
            ours / rate for ours, rate in zip(rates["default"], found, strict=True)
        )
        print(
            f"{name:18} {statistics.median(found):5.2f} photos/s; the default is {ratio:.2f}× that"
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
