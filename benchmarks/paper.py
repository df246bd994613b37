"""The `paper` preset, cut down to what two CPU cores do in a quarter of an hour: tables 2 and 3.

    python benchmarks/paper.py DATA AUXILIARY_OBJECTS AUXILIARY_SCENES

DATA holds train/CLASS and test/CLASS.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from os2e.files.spreadsheets import save_csv
from os2e.tracking.runs import run_artifact
from os2e.tracking.store import connect

from command import home, os2e_run

TEST_PHOTOS_A_CLASS = 20


def main(data: Path, objects: Path, scenes: Path) -> None:
    clip = {"kind": "vocabulary", "model": "timm/vit_base_patch32_clip_224.openai"}
    settings = {
        "streams": {
            # The paper's rate, in proportion to the batch. A ViT needs far less.
            "objects": {
                "source": {"model": "resnet18.a1_in1k"},
                "auxiliary": str(objects),
                "learning_rate": 0.005,
            },
            "scenes": {
                "source": clip,
                "auxiliary": str(scenes),
                "trained_blocks": 1,
                "learning_rate": 0.001,
            },
        },
        "response_views": {"grid": 1},
        "training": {"steps": 50, "batch_size": 32},
        "inference": {"exact": False, "views": {"grid": 2}},
        "package": {"shortcuts": ["int8"]},
    }
    rows = [
        [str(photo), folder.name, split]
        for split, count in (("train", None), ("test", TEST_PHOTOS_A_CLASS))
        for folder in sorted((data / split).iterdir())
        for photo in sorted(folder.iterdir())[:count]
    ]
    with TemporaryDirectory() as scratch:
        save_csv(table := Path(scratch, "photos.csv"), ["path", "label", "split"], rows)
        (config := Path(scratch, "settings.yaml")).write_text(json.dumps(settings))
        run = os2e_run(table, "--preset", "paper", "--config", str(config))
    print(f"{run['metrics']['mean_accuracy']:.1%} in {run['seconds']:.0f} s")
    for name in ("views", "regimes"):
        print(run_artifact(connect(), run["run_id"], f"tables/{name}.csv").read_text("utf-8-sig"))


if __name__ == "__main__":
    with home():
        main(*(Path(argument).resolve() for argument in sys.argv[1:]))
