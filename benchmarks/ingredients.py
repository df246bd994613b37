"""What each ingredient of `quick` adds: the same run with one thing changed.

    python benchmarks/ingredients.py DATA [VARIANT ...] [--objects FOLDER] [--scenes FOLDER]

The folders hold auxiliary photos for the data regime. No variant uses shortcuts. Set OS2E_HOME to
reuse the stages of earlier runs.
"""

import argparse
import json
from pathlib import Path

from os2e.cli.compare import compared

from command import home, os2e_run, sets
from labelled import read_dataset

SCENES_ALONE = "streams=[{name: scenes}]"
CLIP = "timm/vit_base_patch32_clip_224.openai"
PEOPLE = {
    "name": "people",
    "source": {"kind": "vocabulary", "model": CLIP, "classes": "people"},
    "concepts": 60,
}


def streams(*each: dict) -> str:
    """One assignment, as a later `streams.NAME.KEY=` would undo the list."""
    return f"streams={json.dumps(each)}"


def variants(events: list[str], objects: str | None, scenes: str | None) -> dict[str, list[str]]:
    codes = {event: f"a photo of class {place:02}." for place, event in enumerate(events)}
    found = {
        "objects": ["streams=[{name: objects}]"],
        "scenes": [SCENES_ALONE],
        "centre": ["inference.views.ratios=[keep]"],
        "square": ["inference.views.ratios=[square]"],
        "no-names": [f"descriptions={json.dumps(codes)}"],
        "random-concepts": [SCENES_ALONE, "selection=random"],
        "people": [streams({"name": "objects"}, {"name": "scenes"}, PEOPLE)],
    }
    if objects:
        found["auxiliary-objects"] = [streams({"name": "objects", "auxiliary": objects})]
    if scenes:
        helped = {"name": "scenes", "auxiliary": scenes}
        found["auxiliary-scenes"] = [streams(helped)]
        found["hard"] = [streams(helped | {"learning_rate": 3e-4, "alpha": 1, "beta": 1})]
    return found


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
    show("quick", base := os2e_run(folder, *sets("package.shortcuts=[]")), base)
    for name in names or known:
        show(name, os2e_run(folder, *sets("package.shortcuts=[]", *known[name])), base)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("names", nargs="*", metavar="VARIANT")
    parser.add_argument("--objects")
    parser.add_argument("--scenes")
    with home():
        main(**vars(parser.parse_args()))
