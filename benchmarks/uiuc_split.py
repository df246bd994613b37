"""Print a label table with UIUC's protocol: 70 training and 60 test photos of each class.

python benchmarks/uiuc_split.py FOLDER [SEED] > FOLDER/split.csv
"""

import csv
import random
import sys
from itertools import groupby
from pathlib import Path

from os2e.data.recognition import read_photos
from os2e.data.settings import PhotoSettings

SPLITS = ["train"] * 70 + ["test"] * 60


def main(folder: str, seed: str = "0") -> None:
    rng, table = random.Random(int(seed)), csv.writer(sys.stdout)
    photos = read_photos(str(Path(folder).resolve()), PhotoSettings()).items
    table.writerow(["path", "label", "split"])
    for event, own in groupby(sorted(photos, key=lambda p: p.event), lambda p: p.event):
        if len(paths := [photo.path for photo in own]) < len(SPLITS):
            raise SystemExit(f"{event} has {len(paths)} photos, and needs {len(SPLITS)}")
        drawn = zip(rng.sample(paths, len(SPLITS)), SPLITS, strict=True)
        table.writerows([path, event, split] for path, split in drawn)


if __name__ == "__main__":
    main(*sys.argv[1:])
