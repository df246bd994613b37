"""How well "none of these" turns away events that were left out of training.

    python benchmarks/strangers.py DATA [options of `os2e run`]

DATA holds train/CLASS and test/CLASS. Every fourth class, in sorted order, is left out.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

import os2e
from os2e.data.decoding import decode

from accuracy import os2e_run


def main(data: Path, options: list[str]) -> None:
    events = sorted(folder.name for folder in (data / "train").iterdir())
    known = set(events) - set(events[3::4])
    files = sorted(data.glob("test/*/*"))
    is_known = np.array([file.parent.name in known for file in files])

    with TemporaryDirectory() as scratch:
        for folder in data.resolve().glob("*/*"):
            if folder.name in known:
                link = Path(scratch, "known", folder.parent.name, folder.name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(folder)
        home = os.environ.setdefault("OS2E_HOME", f"{scratch}/home")
        recogniser = os2e.load(os2e_run(Path(scratch, "known"), options, home)["run_id"])
        manifest, ours, plain = recogniser.manifest, [], []
        for start in range(0, len(files), 32):
            photos = [
                decode(f.read_bytes(), manifest.short_side_px) for f in files[start : start + 32]
            ]
            scores, affinities, _ = recogniser.read(photos)
            ours += list(manifest.rejection.familiarity(manifest.fusion.logits(scores), affinities))
            plain += list(manifest.fusion.probabilities(scores).max(axis=1))

    kept = np.mean(np.array(ours)[is_known] >= manifest.rejection.threshold)
    print(f"{is_known.sum()} photos of {len(known)} known events, {(~is_known).sum()} of others")
    print(
        f"The fitted threshold keeps {kept:.1%} of the known; the plain one is set to do the same."
    )
    for name, values in (("os2e", np.array(ours)), ("top probability", np.array(plain))):
        plain_threshold = np.quantile(values[is_known], 1 - kept)
        threshold = manifest.rejection.threshold if name == "os2e" else plain_threshold
        turned_away = np.mean(values[~is_known] < threshold)
        print(
            f"{name:16} AUROC {roc_auc_score(is_known, values):.3f}, turns away {turned_away:.1%}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
