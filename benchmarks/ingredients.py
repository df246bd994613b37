"""What each ingredient of `quick` adds: the same run with one thing changed.

    python benchmarks/ingredients.py DATA [VARIANT ...] [--objects FOLDER] [--scenes FOLDER]

The folders hold auxiliary photos for the data regime. No variant exits early. Set OS2E_HOME to
reuse the stages of earlier runs.
"""

import argparse
import json
from pathlib import Path

from os2e.cli.compare import compared

from command import home, os2e_run, sets
from labelled import read_dataset

SCENES_ALONE = "streams=[{name: scenes}]"
EVERY_FOLD = "training.trial=false"


def variants(events: list[str], objects: str | None, scenes: str | None) -> dict[str, list[str]]:
    codes = {event: f"a photo of class {place:02}." for place, event in enumerate(events)}
    helped = [
        f"streams.{s}.auxiliary={f}" for s, f in (("objects", objects), ("scenes", scenes)) if f
    ]
    hard = [
        f"streams.{s}.{key}"
        for s in ("objects", "scenes")
        for key in ("learning_rate=5e-4", "alpha=1", "beta=1")
    ]
    return {
        "objects": ["streams=[{name: objects}]"],
        "scenes": [SCENES_ALONE],
        "no-names": [f"descriptions={json.dumps(codes)}"],
        "regimes": [EVERY_FOLD, *helped],
        "hard": [EVERY_FOLD, *helped, *hard],
        "random-concepts": [EVERY_FOLD, "regimes=[knowledge]", "selection=random"],
    }


def show(name: str, run: dict, base: dict) -> None:
    change = compared([base["run_id"], run["run_id"]])["differences"][0]["changes"]["mean_accuracy"]
    held, test = (100 * run["metrics"][key] for key in ("val_mean_accuracy", "mean_accuracy"))
    lead, low, high = (100 * value for value in (change["value"], *change["interval"]))
    print(f"{name}: held out {held:.1f}, test {test:.1f}, {lead:+.1f} ({low:+.1f} to {high:+.1f})")
    for member, figures in run["members"].items():
        if run is base or figures != base["members"].get(member):
            both = (run["val_members"][member], figures)
            cells = (f"{100 * f['mean_accuracy']:.1f} (mAP {100 * f['map']:.1f})" for f in both)
            print(
                f"  {member:24}", *cells, f"weight {run['weights'].get(member, 0):.0%}", flush=True
            )


def main(folder: Path, names: list[str], objects: str | None, scenes: str | None) -> None:
    known = variants(read_dataset(folder).events, objects, scenes)
    if unknown := set(names) - set(known):
        raise SystemExit(f"no variant {min(unknown)}; with these folders there are {list(known)}")
    show("quick", base := os2e_run(folder, *sets("package.shortcuts=[int8]")), base)
    for name in names or known:
        show(name, os2e_run(folder, *sets("package.shortcuts=[int8]", *known[name])), base)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("names", nargs="*", metavar="VARIANT")
    parser.add_argument("--objects")
    parser.add_argument("--scenes")
    with home():
        main(**vars(parser.parse_args()))
