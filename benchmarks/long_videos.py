"""Events inside long videos, all constructed from real clips.

    python benchmarks/long_videos.py clips5 clips-as-found [find] [hour]

find: each test clip is 3% of a video. The rest is test clips of two other actions, which are not
judged on that video, and the clips in the second folder. Each video is encoded anew, half of them
with key frames at cuts and half at fixed intervals. The detectors see only trimmed clips.

hour: an hour of 1080p H.264 is scored, and decoded by PyAV.

With OS2E_HOME set, the videos are kept there.
"""

import csv
import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, combinations, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from command import OS2E, home
from turns import take_turns

RATE, SHARE = 25, 0.03
KEY_FRAMES = ({"g": "250"}, {"g": "50", "sc_threshold": "0"})
HOUR_RATE, LOOP_FRAMES = 30, 1000


def frames_of(clip: Path) -> Iterator[av.VideoFrame]:
    with av.open(str(clip)) as container:
        yield from container.decode(video=0)


def encode(path: Path, frames: Iterable, size: tuple[int, int], rate: int, options: dict) -> None:
    partial_path = path.with_name(f"partial-{path.name}")
    with av.open(str(partial_path), "w") as container:
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast"} | options)
        stream.codec_context.width, stream.codec_context.height = size
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, rate), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    partial_path.rename(path)


def construct(test: Path, others: Path, folder: Path) -> dict[str, tuple[str, float, float]]:
    """Write the videos and labels.csv. Returns each video's event, and its start and end."""
    clips = {event.name: sorted(event.iterdir()) for event in sorted(test.iterdir())}
    truth, rows = {}, [("path", "label", "relevance")]
    folder.mkdir(parents=True, exist_ok=True)
    for event, own in clips.items():
        pairs = cycle(combinations([other for other in clips if other != event], 2))
        for number, (clip, around) in enumerate(zip(own, pairs, strict=False)):
            name, rng = f"{event}-{number}.mp4", random.Random(clip.name)
            filler = [*clips[around[0]], *clips[around[1]], *sorted(others.iterdir())]
            rng.shuffle(filler)
            count = sum(1 for _ in frames_of(clip))
            rest = round(count / SHARE) - count
            before = rng.randrange(rest)
            if not (folder / name).exists():
                footage = chain.from_iterable(map(frames_of, cycle(filler)))
                parts = islice(footage, before), frames_of(clip), islice(footage, rest - before)
                encode(folder / name, chain(*parts), (320, 240), RATE, KEY_FRAMES[number // 2 % 2])
            truth[name] = event, before / RATE, (before + count) / RATE
            rows += [(name, event, "positive"), *((name, other, "not_sure") for other in around)]
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return truth


def detect(data: Path, *options: object) -> dict:
    return json.loads(subprocess.check_output([OS2E, "detect", data, "--json", *options]))


def find(data: Path, others: Path, folder: Path) -> None:
    truth = construct(data / "test", others, folder / "find")
    trimmed = detect(data)
    with TemporaryDirectory() as scratch:
        long = detect(data, "--test", folder / "find" / "labels.csv", "-o", scratch)
        overlaps = defaultdict(list)
        for event in long["events"]:
            with Path(scratch, "rankings", f"{event}.csv").open() as file:
                rows = [row for row in csv.DictReader(file) if row["label"] == "positive"]
            for row in rows:
                _, start, end = truth[row["path"]]
                starts, ends = (start, float(row["start"])), (end, float(row["end"]))
                shared = max(min(ends) - max(starts), 0)
                overlaps[event].append(shared / (max(ends) - min(starts)))
    for title, run in (("trimmed", trimmed), ("at 3%", long)):
        precision, recall = (
            np.mean([event[key] or 0 for event in run["events"].values()])
            for key in ("precision", "recall")
        )
        print(
            f"{title:8} mAP {run['metrics']['map']:.1%}; at the thresholds, precision "
            f"{precision:.0%} and recall {recall:.0%}"
        )
    print(f"{long['metrics']['map'] / trimmed['metrics']['map']:.1%} of the trimmed clips' mAP")
    for event, own in overlaps.items():
        aps = " and ".join(f"{run['events'][event]['ap']:.1%}" for run in (trimmed, long))
        print(f"  {event:18} AP {aps}; overlaps in {np.count_nonzero(own)} of {len(own)}")
    every = np.concatenate(list(overlaps.values()))
    print(
        f"The best moment overlaps the event in {np.count_nonzero(every)} of {len(every)}; "
        f"the median intersection over union is {np.median(every):.2f}"
    )


def write_loop(clips: list[Path], path: Path) -> None:
    """Enlarged clips with a camera's grain, at 8 Mbit/s. Key frames are 250 frames apart."""
    grain = np.random.default_rng(0).integers(0, 6, (7, 1620, 1920), dtype=np.uint8)

    def enlarged(number: int, frame: av.VideoFrame) -> av.VideoFrame:
        planes = frame.reformat(1920, 1080, "yuv420p").to_ndarray().clip(max=250)
        return av.VideoFrame.from_ndarray(planes + grain[number % len(grain)], "yuv420p")

    footage = islice(chain.from_iterable(map(frames_of, clips)), LOOP_FRAMES)
    options = {"g": "250", "sc_threshold": "0", "b": "8M"}
    encode(path, map(enlarged, range(LOOP_FRAMES), footage), (1920, 1080), HOUR_RATE, options)


def repeat(loop: Path, path: Path, minutes: int) -> None:
    with av.open(str(path), "w") as target:
        for turn in range(minutes * 60 * HOUR_RATE // LOOP_FRAMES):
            with av.open(str(loop)) as source:
                video = source.streams.video[0]
                stream = target.streams[0] if turn else target.add_stream_from_template(video)
                shift = int(turn * Fraction(LOOP_FRAMES, HOUR_RATE) / video.time_base)
                for packet in (each for each in source.demux(video) if each.size):
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    target.mux(packet)


def cpu_seconds(work: Callable[[Path], object], film: Path) -> list[float]:
    start = time.process_time()
    work(film)
    return [time.process_time() - start]


def scorer(run_id: str) -> Callable[[Path], list]:
    import os2e

    detector = os2e.load(run_id, device="cpu")
    return partial(cpu_seconds, lambda film: detector.predict(film)[0]["scores"])


def decoder() -> Callable[[Path], list]:
    def decode(film: Path) -> int:
        with av.open(str(film)) as container:
            container.streams.video[0].thread_type = "AUTO"  # on every core; the default is one
            return sum(1 for _ in container.decode(video=0))

    return partial(cpu_seconds, decode)


def hour(data: Path, others: Path, folder: Path) -> None:
    ours = partial(scorer, detect(data)["run_id"])
    clips = sorted((data / "test").glob("*/*"))[::9]
    folder.mkdir(exist_ok=True)
    if not (loop := folder / "loop.mp4").exists():
        write_loop(clips, loop)
    for minutes in (60, 15):
        repeat(loop, film := folder / "film.mp4", minutes)
        contenders = {"os2e": ours} | ({"PyAV": decoder} if minutes == 60 else {})
        for name, (seconds, (cpu,), peak_mb) in take_turns(contenders, [film]).items():
            figures = f"{seconds[0]:4.0f} s, {cpu:4.0f} s of CPU, {peak_mb:5.0f} MB"
            print(f"{minutes} minutes  {name:5} {figures}", flush=True)
        film.unlink()


if __name__ == "__main__":
    with home():
        folders = *(Path(each).resolve() for each in sys.argv[1:3]), Path(os.environ["OS2E_HOME"])
        for name in sys.argv[3:] or ("find", "hour"):
            {"find": find, "hour": hour}[name](*folders[:2], folders[2] / "long-videos")
