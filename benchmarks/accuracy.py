"""Mean per-class accuracy of os2e beside SigLIP 2's frozen heads, and the time of a first run.

    python benchmarks/accuracy.py DATA [--seeds 3] [--best] [--no-peer] [--set KEY=VALUE]

os2e starts from an empty home unless OS2E_HOME is set.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from os2e.evaluation.comparison import TEST_SCORES, Answers
from os2e.evaluation.intervals import Estimate, accuracy_estimates, interval, paired_interval
from os2e.tracking.runs import run_artifact
from os2e.tracking.store import connect

import peers
from command import home, os2e_run, sets
from labelled import Dataset, read_dataset


class Table:
    """Prints rows as they come, with the 95% intervals that os2e reports."""

    def __init__(self, labels: np.ndarray) -> None:
        self._labels = labels
        self._rows: dict[str, list[Estimate]] = {}

    def add(self, name: str, *scores: np.ndarray, note: str = "") -> None:
        """The mean of several runs, if several are given."""
        right = np.mean([one.argmax(axis=1) == self._labels for one in scores], axis=0)
        row = self._rows[name] = accuracy_estimates(right, self._labels)
        accuracy, low, high = (100 * value for value in (row[0].value, *interval(row)))
        print(f"{name:40} {accuracy:.1f} ({low:.1f} to {high:.1f})  {note}", flush=True)

    def compare(self, name: str, peer: str) -> None:
        low, high = (100 * end for end in paired_interval(self._rows[peer], self._rows[name]))
        ours, theirs = self._rows[name][0].value, self._rows[peer][0].value
        fewer = f"{(ours - theirs) / (1 - theirs):.0%} fewer errors" if theirs < 1 else ""
        print(
            f"{name} less {peer}: {100 * (ours - theirs):+.1f} ({low:+.1f} to {high:+.1f}) {fewer}"
        )


def add_peer(table: Table, data: Dataset) -> tuple[str, float]:
    """Returns its row that does best on the test photos, and its seconds from files to answers."""
    start, embed = time.perf_counter(), peers.eager(peers.SIGLIP)
    heads, test = peers.trained(peers.SIGLIP, embed, data), embed(data.test.files)
    scores = {f"{peers.SIGLIP} {name}": head.logits(test) for name, head in heads.items()}
    seconds = time.perf_counter() - start
    for name, each in scores.items():
        table.add(name, each)
    return max(scores, key=lambda name: data.test.accuracy(scores[name].argmax(axis=1))), seconds


def add_run(table: Table, data: Dataset, name: str, *options: str) -> tuple[np.ndarray, float]:
    run = os2e_run(data.folder, *options)
    scores = Answers.load(run_artifact(connect(), run["run_id"], TEST_SCORES)).probabilities
    keys = ("mean_accuracy_fast", "mean_accuracy_without_shortcuts", "val_mean_accuracy", "map")
    keys += ("right_share", "wrong_share", "declined_share")
    others = ", ".join(f"{key} {100 * run['metrics'].get(key, np.nan):.1f}" for key in keys)
    table.add(name, scores, note=f"{run['seconds']:.0f} s, run {run['run_id'][:8]}; {others}")
    return scores, run["seconds"]


def main(folder: Path, seeds: int, best: bool, peer: bool, assignments: list[str]) -> None:
    data, options = read_dataset(folder), sets(*assignments)
    table = Table(data.test.labels)
    runs = [
        add_run(table, data, f"quick, seed {seed}", *options, *sets(f"seed={seed}"))
        for seed in range(seeds)
    ]
    if runs:
        table.add("quick", *(scores for scores, _ in runs))
    if best:
        add_run(table, data, "best", "--preset", "best", *options)
    if peer:
        strongest, seconds = add_peer(table, data)
        for name in ["quick"] * bool(runs) + ["best"] * best:
            table.compare(name, strongest)
        print(f"In eager float32, the peer's first run took {seconds:.0f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--best", action="store_true", help="also run that preset")
    parser.add_argument("--no-peer", dest="peer", action="store_false")
    parser.add_argument("--set", dest="assignments", action="append", default=[])
    with home():
        main(**vars(parser.parse_args()))
