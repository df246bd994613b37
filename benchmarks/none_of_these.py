"""How many known photos "none of these" keeps, and how many others it turns away.

    python benchmarks/none_of_these.py DATA UNRELATED... [--leave-out] [--no-names]

DATA holds train/CLASS and test/CLASS. Each UNRELATED is a folder of pictures that show no event.
Beside each share is that of a threshold on the top probability, set to keep as many known photos.
Set OS2E_HOME to reuse the features of earlier runs.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import os2e
from os2e.data.dataset import Dataset, Item
from os2e.features.filling import Writer
from os2e.features.store import FeatureStore
from os2e.inference.predictor import Predictor

from command import home, os2e_run


def answers(model: Predictor, folders: list[Path], *, fast: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which photos are turned away, and each one's top probability."""
    files = [
        str(file) for folder in folders for file in sorted(folder.rglob("*")) if file.is_file()
    ]
    items = Dataset(items=[Item(file, location=file) for file in files]).digested().items
    usual, forced = (
        [*model.predict_items(items, Writer(FeatureStore()), fast=fast, always_answer=always)]
        for always in (False, True)
    )
    away = [answer["event"] is None for answer in usual if "event" in answer]
    return np.array(away), np.array([max(a["scores"].values()) for a in forced if "event" in a])


def main(data: Path, unrelated: list[Path], leave_out: bool, no_names: bool) -> None:
    events = sorted(folder.name for folder in (data / "train").iterdir())
    left_out = events[3::4] if leave_out else []
    known = [event for event in events if event not in left_out]
    with TemporaryDirectory() as scratch:
        for split in ("train", "test"):
            Path(scratch, split).mkdir()
            for number, event in enumerate(known):
                link = Path(scratch, split, f"class {number:02}" if no_names else event)
                link.symlink_to((data / split / event).resolve())
        run = os2e_run(Path(scratch))
    others = {folder.name: [folder] for folder in unrelated}
    others |= {"left-out events": [data / "test" / e for e in left_out]} if leave_out else {}
    print(f"{len(known)} events, mean accuracy {run['metrics']['mean_accuracy']:.1%}")
    for title, fast in (("predict", False), ("predict --fast", True)):
        model = os2e.load(run["run_id"])
        away, sureness = answers(model, [data / "test" / event for event in known], fast=fast)
        print(f"{title} keeps {1 - away.mean():.1%} of {len(away)} known photos, and turns away")
        threshold = np.sort(sureness)[away.sum()]
        for name, folders in others.items():
            ours, plain = answers(model, folders, fast=fast)
            shares = f"{ours.mean():.1%} ({np.mean(plain < threshold):.1%})"
            print(f"  {shares} of {len(ours)}: {name}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("unrelated", type=Path, nargs="+", metavar="UNRELATED")
    parser.add_argument("--leave-out", action="store_true", help="train without every 4th event")
    parser.add_argument("--no-names", action="store_true", help='call the events "class 00"...')
    with home():
        main(**vars(parser.parse_args()))
