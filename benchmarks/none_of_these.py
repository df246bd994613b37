"""How well "none of these" turns away events left out of training, and unrelated pictures.

    python benchmarks/none_of_these.py DATA UNRELATED [options of `os2e run`]

DATA holds train/CLASS and test/CLASS. Every fourth class, in sorted order, is left out.
UNRELATED is a folder of pictures that show no event.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

import os2e
from os2e.data.dataset import Item
from os2e.inference.paths import Cascade
from os2e.inference.photo_batches import Photo, PhotoBatch
from os2e.parallel import chunks

from command import os2e_run


def main(data: Path, unrelated: Path, options: list[str]) -> None:
    events = sorted(folder.name for folder in (data / "train").iterdir())
    known = set(events) - set(events[3::4])
    files = sorted(data.glob("test/*/*"))
    kinds = ["known" if file.parent.name in known else "left-out events" for file in files]
    files += sorted(path for path in unrelated.rglob("*") if path.is_file())
    kinds = np.array(kinds + ["unrelated"] * (len(files) - len(kinds)))
    is_known = kinds == "known"

    with TemporaryDirectory() as scratch:
        for folder in data.resolve().glob("*/*"):
            if folder.name in known:
                link = Path(scratch, "known", folder.parent.name, folder.name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(folder)
        os.environ.setdefault("OS2E_HOME", f"{scratch}/home")
        recogniser = os2e.load(os2e_run(Path(scratch, "known"), *options)["run_id"])
        manifest, ours, plain = recogniser.manifest, [], []
        if not manifest.rejection:
            raise SystemExit('the model has no threshold for "none of these"; give it more photos')
        full = Cascade(manifest.cascade().full)  # with no early exit
        for some in chunks(map(str, files), 32):
            batch = PhotoBatch([Photo(Item(f, location=f)) for f in some], manifest.short_side_px)
            scored = recogniser.ensemble.read(
                lambda _, batch=batch: batch, np.arange(len(some)), full
            )
            scores, affinities = scored.scores, scored.affinities(manifest.fusion)
            ours += list(
                manifest.rejection.in_distribution_score(manifest.fusion.logits(scores), affinities)
            )
            plain += list(manifest.fusion.probabilities(scores).max(axis=1))

    kept = np.mean(np.array(ours)[is_known] >= manifest.rejection.threshold)
    print(f"{is_known.sum()} photos of {len(known)} known events.")
    print(f"The fitted threshold keeps {kept:.1%} of them; the plain one is set to do the same.")
    methods = {
        "os2e": (np.array(ours), manifest.rejection.threshold),
        "top probability": (np.array(plain), np.quantile(np.array(plain)[is_known], 1 - kept)),
    }
    for kind in ("left-out events", "unrelated"):
        print(f"{(kinds == kind).sum()} photos, {kind}:")
        both = is_known | (kinds == kind)
        for name, (values, threshold) in methods.items():
            area = roc_auc_score(is_known[both], values[both])
            away = np.mean(values[kinds == kind] < threshold)
            print(f"  {name:16} AUROC {area:.3f}, turns away {away:.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
