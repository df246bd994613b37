"""Every pool takes its size from OMP_NUM_THREADS, and none from the machine."""

import json
import os
import subprocess
import sys

import pytest

from os2e.parallel import ahead, usable_cores

from films import rolling, write_film

POOLS = """
import json, sys
import cv2, pillow_heif, pyarrow, pyvips
from PIL import AvifImagePlugin
import os2e.media.decoding
from os2e.media.clips import open_clip
from os2e.media.video.decoder import Decoder
from os2e.parallel import THREADS

codecs, flushed = [], Decoder._flushed_codec
Decoder._flushed_codec = lambda self: codecs.append(flushed(self)) or codecs[-1]
with open_clip(sys.argv[1]):
    print(json.dumps({
        "os2e": THREADS,
        "libvips": pyvips.concurrency_get(),
        "libheif": pillow_heif.options.DECODE_THREADS,
        "libavif": AvifImagePlugin.DEFAULT_MAX_THREADS,
        "FFmpeg": codecs[0].thread_count,
        "OpenCV": cv2.getNumThreads(),
        "Arrow": pyarrow.cpu_count(),
    }))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
@pytest.mark.parametrize(("text", "cores"), [("3", 3), ("6,2", 6), ("", 5), ("0", 5), ("all", 5)])
def test_the_cores_are_those_granted_and_not_the_nodes(text, cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(5)))
    assert usable_cores() == cores


def test_every_librarys_pool_obeys_the_limit(tmp_path):
    write_film(tmp_path / "clip.mp4", rolling(0, (1, 0)))
    printed = subprocess.check_output(
        [sys.executable, "-c", POOLS, tmp_path / "clip.mp4"],
        env=os.environ | {"OMP_NUM_THREADS": "3"},
    )
    sizes = json.loads(printed)
    assert sizes == dict.fromkeys(sizes, 3)


def test_work_is_done_in_order_and_only_so_far_ahead():
    taken = []
    results = ahead(lambda n: n * n, (taken.append(n) or n for n in range(20)), depth=3)
    assert (next(results), len(taken)) == (0, 4)
    assert list(results) == [n * n for n in range(1, 20)]
