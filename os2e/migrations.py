"""What earlier releases stored, converted as it is loaded. No other code knows of old formats.

Each function takes a stored document as parsed JSON or YAML, of any released version, and returns
it in today's format.
"""

from pathlib import Path
from typing import Any

Tree = dict[str, Any]

_POSITIVE = 2
_SECTIONS_OF_0_1 = {
    "version", "seed", "device", "background", "descriptions", "regimes", "diversity", "streams",
    "photos", "split", "response_views", "training", "inference", "fusion", "package",
}  # fmt: skip
_MEANT_IN_0_1: Tree = {
    "training": {"folds": 1},
    "fusion": {"prune": False},
    "package": {"shortcuts": []},
}
_DETECTION_SECTIONS_OF_0_4 = {
    "version", "pipeline", "seed", "device", "test", "feature_files", "background",
    "max_unreadable", "streams", "clips", "kernel", "learner",
}  # fmt: skip
_MEANT_IN_DETECTION: Tree = {"clips": {"int8": False}, "learner": {"blend": False}}


def manifest_file(bundle: Path, name: str) -> Path:
    """A bundle's manifest, which is `name` except in a detector of format 1."""
    return old if (old := bundle / "detector.json").is_file() else bundle / name


def upgraded_manifest(stored: Tree) -> Tree:
    """A bundle's manifest. Before format 4, "none of these" and the early exit had fewer cues."""
    tree = _one_format(stored)
    if tree["kind"] == "detector":
        return _upgraded_detector(tree)
    if stored["format_version"] >= 4:
        return stored
    tree = {**tree, "format_version": 4}
    shortcuts = dict(tree["shortcuts"])
    if early := shortcuts.get("early_exit"):
        shortcuts["early_exit"] = _with_named_cues(early)
    if (threshold := shortcuts.pop("exit_threshold", None)) is not None:
        shortcuts["exit_rule"] = {"threshold": threshold, "against": "all"}
    return {**_with_named_cues(tree), "shortcuts": shortcuts}


def _upgraded_detector(stored: Tree) -> Tree:
    """Before format 5, a detector scored a clip whole and in floats, and had NIST's thresholds."""
    if stored["format_version"] >= 5:
        return stored
    return {
        **stored,
        "format_version": 5,
        "nist_thresholds": stored["thresholds"],
        "temperatures": [1.0] * len(stored["events"]),
        "has_familiarity": False,
        "clips": stored["clips"] and {**stored["clips"], "int8": False},
    }


def _with_named_cues(path: Tree) -> Tree:
    if not (rejection := path["rejection"]):
        return path
    streams = dict.fromkeys(member.partition("/")[0] for member in path["fusion"]["weights"])
    cues = ["confidence", *(f"{stream}/closest-affinity" for stream in streams)]
    weights = dict(zip(cues, rejection["weights"], strict=False))
    return {**path, "rejection": {**rejection, "weights": weights, "flattens": False}}


def _one_format(stored: Tree) -> Tree:
    """Before format 3, recognisers and detectors had a format each."""
    if stored["format_version"] >= 3:
        return stored
    tree = dict(stored)
    if "networks" in tree:
        streams = [{**network, "trained_blocks": "all"} for network in tree.pop("networks")]
        return {**tree, "kind": "detector", "streams": streams}
    # Format 1 had no shortcuts, but pooled every stream's crops unless it was exact.
    pooled = [] if tree["inference"]["exact"] else [stream["name"] for stream in tree["streams"]]
    names = {"glance": "early_exit", "sure": "exit_threshold"}
    shortcuts = tree.get("shortcuts", {"pooled": pooled}).items()
    return {**tree, "kind": "recogniser", "shortcuts": {names.get(k, k): v for k, v in shortcuts}}


def upgraded_dataset(stored: Tree) -> Tree:
    """An uploaded listing. Format 1 had one form for `run`, and one for `detect`."""
    if stored["format_version"] >= 2:
        return stored
    if "photos" in stored:
        items = [{**photo, "labels": {photo["event"]: _POSITIVE}} for photo in stored["photos"]]
    else:
        items = [
            {**item, "labels": item["roles"], "split": item["part"]} for item in stored["items"]
        ]
    kept = ("path", "labels", "split", "group", "album", "location")
    return {
        "format_version": 2,
        "items": [{key: item.get(key) for key in kept} for item in items],
        "rejected": stored["rejected"],
    }


def upgraded_plan(stored: Tree) -> Tree:
    """A run's plan. The jobs of format 1 name no stage class, so their outputs are not reused."""
    if stored["format_version"] >= 2:
        return {**stored, "jobs": list(map(_in_floats, stored["jobs"]))}
    jobs = [{key: job[key] for key in job.keys() - {"detects"}} for job in stored["jobs"]]
    return {**stored, "format_version": 2, "jobs": jobs}


def _in_floats(job: Tree) -> Tree:
    """Until 0.5.0, clips had no setting `int8`. With it, a rerun can keep their features."""
    if not (clips := job["config"].get("clips")) or "int8" in clips:
        return job
    return {**job, "config": {**job["config"], "clips": {**clips, "int8": False}}}


def upgraded_settings(stored: Tree) -> Tree:
    """Settings. All those that a run stored are completed, so that they mean its recipe.

    Until 0.4.0, every stream saw every view, and every fold was fine-tuned. 0.1.0 also judged on
    the validation photos alone, took no shortcut, and fused every view and member.
    Until 0.5.0, a detector was the paper's learner alone, on networks in floats.
    """
    if stored.keys() == _DETECTION_SECTIONS_OF_0_4:
        return stored | {
            section: values | stored[section]
            for section, values in _MEANT_IN_DETECTION.items()
            if isinstance(stored[section], dict)
        }
    is_whole = stored.keys() >= _SECTIONS_OF_0_1 and isinstance(stored["streams"], list)
    if not is_whole or not all(isinstance(stored[section], dict) for section in _MEANT_IN_0_1):
        return stored
    meant = _MEANT_IN_0_1 if stored.keys() == _SECTIONS_OF_0_1 else {}
    tree = stored | {section: values | stored[section] for section, values in meant.items()}
    streams = [{"epoch_share": 1, "ratios": None, **stream} for stream in stored["streams"]]
    return {**tree, "training": {"trial": False, **tree["training"]}, "streams": streams}
