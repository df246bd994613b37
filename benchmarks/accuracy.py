"""Accuracy and time of os2e beside a logistic probe on frozen CLIP, from files to answers.

    python benchmarks/accuracy.py DATA [options of `os2e run`]

DATA holds train/CLASS and test/CLASS. os2e starts from an empty home unless OS2E_HOME is set.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import open_clip
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score


@torch.no_grad()
def clip_probe(data: Path) -> float:
    """What a user would write: one crop, L2-normalised features, C by 3-fold cross-validation."""
    clip, _, prepare = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    clip.eval()

    def embedded(split: str) -> tuple[np.ndarray, list[str]]:
        files = sorted(data.glob(f"{split}/*/*"))
        batches = (files[start : start + 32] for start in range(0, len(files), 32))
        inputs = (torch.stack([prepare(Image.open(file)) for file in batch]) for batch in batches)
        features = torch.cat([clip.encode_image(batch, normalize=True) for batch in inputs])
        return features.numpy(), [file.parent.name for file in files]

    probe = LogisticRegressionCV(
        Cs=[1, 10, 100, 1000], cv=3, max_iter=1000, l1_ratios=(0,), scoring="accuracy",
        use_legacy_attributes=False,
    )  # fmt: skip
    probe.fit(*embedded("train"))
    features, labels = embedded("test")
    return float(balanced_accuracy_score(labels, probe.predict(features)))


def os2e_run(data: Path, options: list[str], home: str) -> dict:
    command = [Path(sys.executable).with_name("os2e"), "run", data, "--json", *options]
    return json.loads(subprocess.check_output(command, env={"OS2E_HOME": home, **os.environ}))


def main(data: Path, options: list[str]) -> None:
    times = [time.perf_counter()]
    peer = clip_probe(data)
    times.append(time.perf_counter())
    with TemporaryDirectory() as home:
        for _ in ("first", "reused"):
            ours = os2e_run(data, options, home)
            times.append(time.perf_counter())
    probe_seconds, first_seconds, reused_seconds = np.diff(times)

    rows = {"CLIP probe": {"mean_accuracy": peer}, **ours["members"], "os2e": ours["metrics"]}
    for name, figures in rows.items():
        print(
            f"{name:24}",
            *(f"{100 * figures[key]:.1f}" for key in ("mean_accuracy", "map") if key in figures),
        )
    print(
        "os2e's 95% intervals:",
        {name: np.round(ends, 3).tolist() for name, ends in ours["intervals"].items()},
    )
    print(
        f"CLIP probe {probe_seconds:.0f} s; os2e {first_seconds:.0f} s "
        f"({first_seconds / probe_seconds:.1f} times as long), then {reused_seconds:.0f} s reused"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
