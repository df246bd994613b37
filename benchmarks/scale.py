"""The edit loop at several sizes: a first run, a run after an edit, and one with nothing changed.

    python benchmarks/scale.py PHOTOS_FOLDER [--photos 1000 10000 50000] [--classes 20]
        [--preset smoke] [--set KEY=VALUE] [--archive N] [--work DIR]

Each set is constructed from the photos in the folder, so it says nothing about accuracy. The edit
moves three photos to other classes and adds ten. With --archive, N unseen photos are labelled by
`predict --output`, and again, into a new folder, after one is added.

The tables go to standard output and the progress to standard error. It needs Linux's /proc.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from command import OS2E, sets
from constructed import Variants

MOVED, ADDED = 3, 10
FEWEST_A_CLASS = 5
NETWORK_SUFFIXES = {".safetensors", ".onnx"}
COLUMNS = (
    "Photos", "First run", "After the edit", "Unchanged", "Items encoded", "Peak RSS, GB",
    "Without mapped files", "Store, bytes a photo", "Networks", "Other disk", "Added by the edit",
)  # fmt: skip
ARCHIVE_COLUMNS = (
    "Trained on", "Archive", "Labelling", "With one photo more", "Items encoded", "Peak RSS, GB",
    "Store's growth, bytes a photo",
)  # fmt: skip


class Measured(NamedTuple):
    outcome: dict
    """What the command printed."""
    start: float
    """In seconds since the epoch."""
    seconds: float
    peak_bytes: int
    peak_anonymous_bytes: int
    """Without the pages of mapped files, which the kernel can drop."""


def measured(home: Path, *arguments: object) -> Measured:
    """Run one os2e command, and sample its memory five times a second."""
    environment = os.environ | {"OS2E_HOME": str(home), "MLFLOW_TRACKING_URI": ""}
    os.sync()
    time.sleep(2.2)  # younger files' digests are not remembered
    with TemporaryFile() as printed, ThreadPoolExecutor(1) as pool:
        start, peak, anonymous = time.time(), 0, 0
        process = subprocess.Popen([OS2E, *arguments, "--json"], stdout=printed, env=environment)
        ending = pool.submit(lambda: (process.wait(), time.time()))
        while not wait([ending], timeout=0.2).done:
            now = tree_memory(process.pid)
            peak = max(peak, now["VmRSS"], now["VmHWM"])
            anonymous = max(anonymous, now["RssAnon"])
        status, end = ending.result()
        if status:
            raise SystemExit(f"os2e {arguments[0]} ended with status {status}")
        printed.seek(0)
        return Measured(json.load(printed), start, end - start, peak, anonymous)


def tree_memory(pid: int) -> Counter[str]:
    """In bytes: the sums over a process and its descendants, and the largest VmHWM among them."""
    found, waiting = Counter(), [str(pid)]
    while waiting:
        folder = Path("/proc", waiting.pop())
        with suppress(OSError):  # a process or a thread has just ended
            for line in (folder / "status").read_text().splitlines():
                name, _, value = line.partition(":")
                if name in ("VmRSS", "RssAnon", "VmHWM"):
                    size = 1024 * int(value.split()[0])
                    found[name] = max(found[name], size) if name == "VmHWM" else found[name] + size
            for children in folder.glob("task/*/children"):
                waiting += children.read_text().split()
    return found


def disk_bytes(home: Path) -> Counter[str]:
    """Of the "store", the "networks" and all "other" files, counting hard links once."""
    found, seen = Counter(), set()
    for file in home.rglob("*"):
        if file.is_file() and (stat := file.lstat()).st_ino not in seen:
            seen.add(stat.st_ino)
            kind = "networks" if file.suffix in NETWORK_SUFFIXES else "other"
            found["store" if file.is_relative_to(home / "artifacts" / "features") else kind] += (
                stat.st_size
            )
    return found


def stage_seconds(home: Path, run: Measured) -> Counter[str]:
    """Each stage's part of the wall time, with what comes before and after the stages.

    Planning creates all the stage runs, and they are then done one at a time. So each takes from
    the end of the one before it to its own end.
    """
    query = "SELECT end_time, start_time, name FROM runs WHERE run_uuid = ?"
    with closing(sqlite3.connect(home / "mlflow.db")) as db:
        done = (job["run_id"] for job in run.outcome["stages"] if not job["reused"])
        jobs = sorted(db.execute(query, (run_id,)).fetchone() for run_id in done)
    last = max((created / 1000 for _, created, _ in jobs), default=run.start + run.seconds)
    found = Counter({"start and plan": last - run.start})
    for end, _, name in jobs:
        found[name.partition("/")[0]] += end / 1000 - last
        last = end / 1000
    found["finish"] = run.start + run.seconds - last
    return found


def edit(data: Path, variants: Variants, count: int) -> None:
    """`count` photos have been written there."""
    for number in range(MOVED):
        photo = variants.path(data, number)
        photo.rename(variants.path(data, number + 1).with_name(photo.name))
    variants.write(data, range(count, count + ADDED))


def edit_loop(
    scratch: Path, variants: Variants, count: int, options: list[str]
) -> tuple[str, dict[str, Counter[str]]]:
    """Print one row. Returns the last run's id, and the stages' seconds in two of the runs."""
    home, data, start = scratch / "home", scratch / "photos", time.perf_counter()
    variants.write(data, range(count))
    tell(f"Constructed {count:,} photos in {time.perf_counter() - start:.0f} s.")
    first, before = measured(home, "run", data, *options), disk_bytes(home)
    edit(data, variants, count)
    edited, after = measured(home, "run", data, *options), disk_bytes(home)
    runs = first, edited, measured(home, "run", data, *options)
    added = after.total() - before.total(), after["networks"] - before["networks"]
    cells = row(
        f"{count:,}",
        *(f"{run.seconds:.1f} s" for run in runs),
        "; ".join(f"{run.outcome['items']['encoded']:,}" for run in runs),
        "; ".join(f"{run.peak_bytes / 1e9:.2f}" for run in runs),
        "; ".join(f"{run.peak_anonymous_bytes / 1e9:.2f}" for run in runs),
        f"{before['store'] / count:,.0f}",
        *(f"{before[kind] / 1e6:,.1f} MB" for kind in ("networks", "other")),
        f"{added[0] / 1e6:,.1f} MB (networks {added[1] / 1e6:,.1f})",
    )
    print(cells, flush=True)
    shown = {f"{count:,}, first": first, f"{count:,}, edit": edited}
    return edited.outcome["run_id"], {name: stage_seconds(home, run) for name, run in shown.items()}


def label_archive(scratch: Path, variants: Variants, numbers: range, model: str) -> list[str]:
    """The cells of a row, from "Archive" on."""
    home, archive = scratch / "home", scratch / "archive"
    variants.write(archive, numbers)
    before = disk_bytes(home)["store"]
    first = measured(home, "predict", model, archive, "--output", scratch / "labels")
    growth = disk_bytes(home)["store"] - before
    variants.write(archive, range(numbers.stop, numbers.stop + 1))
    runs = first, measured(home, "predict", model, archive, "--output", scratch / "labels-again")
    return [
        f"{len(numbers):,}",
        *(f"{run.seconds:.1f} s" for run in runs),
        "; ".join(f"{run.outcome['encoded']:,}" for run in runs),
        "; ".join(f"{run.peak_bytes / 1e9:.2f}" for run in runs),
        f"{growth / len(numbers):,.0f}",
    ]


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*columns: str) -> str:
    return f"\n{row(*columns)}\n|{'---|' * len(columns)}"


def stage_table(runs: dict[str, Counter[str]]) -> str:
    def cell(run: Counter[str], stage: str) -> str:
        return f"{run[stage] / run.total():.0%} ({run[stage]:.1f} s)" if stage in run else "reused"

    stages = dict.fromkeys(stage for run in runs.values() for stage in run)
    rows = (row(stage, *(cell(run, stage) for run in runs.values())) for stage in stages)
    return "\n".join([heading("Share of the time", *runs), *rows])


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main(
    folder: Path,
    photos: list[int],
    classes: int,
    preset: str,
    assignments: list[str],
    archive: int,
    work: Path | None,
) -> None:
    if classes < 2 or min(photos) < FEWEST_A_CLASS * classes:
        raise SystemExit(f"give two or more --classes, and --photos of {FEWEST_A_CLASS} a class")
    variants, options = Variants(folder, classes), ["--preset", preset, *sets(*assignments)]
    if work:
        work.mkdir(parents=True, exist_ok=True)
    print(
        f"Constructed sets: crops, flips, rotations and colour shifts of "
        f"{len(variants.originals):,} photos, in {classes} classes. Options: {' '.join(options)}."
    )
    print(heading(*COLUMNS), flush=True)
    stages, archives = {}, []
    try:
        for count in photos:
            with TemporaryDirectory(dir=work) as name:
                scratch = Path(name).resolve()
                model, seconds = edit_loop(scratch, variants, count, options)
                stages |= seconds
                tell(stage_table(seconds))
                if archive:
                    unseen = range(count + ADDED, count + ADDED + archive)
                    cells = label_archive(scratch, variants, unseen, model)
                    archives.append(row(f"{count:,}", *cells))
                    tell(archives[-1])
    finally:  # a size that fails does not cost the smaller ones' figures
        if stages:
            print(stage_table(stages))
        if archives:
            print(heading(*ARCHIVE_COLUMNS), *archives, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, metavar="PHOTOS_FOLDER")
    parser.add_argument("--photos", type=int, nargs="+", default=[1_000, 10_000, 50_000])
    parser.add_argument("--classes", type=int, default=20)
    parser.add_argument("--preset", default="smoke")
    parser.add_argument("--set", dest="assignments", action="append", default=[])
    parser.add_argument("--archive", type=int, default=0, metavar="N")
    parser.add_argument("--work", type=Path, metavar="DIR", help="for the sets and the runs")
    main(**vars(parser.parse_args()))
