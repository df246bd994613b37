"""How long a user waits at each interface.

    python benchmarks/interfaces.py DATA

`quick` is trained on DATA first; set OS2E_HOME to reuse an earlier run's stages.
"""

import io
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import requests
from PIL import Image

from os2e.tracking.models import find_bundle

from command import OS2E, home, os2e_run
from labelled import read_dataset

CLIENTS = 16
HUGE_SIDES = (7_000, 20_000)
"""One for each of the server's slow queues."""
Ask = Callable[[bytes], float]


def time_command(title: str, *arguments: object, times: int = 3) -> None:
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        subprocess.run([OS2E, *arguments], check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
    print(f"{title:40} {statistics.median(seconds):6.2f} s", flush=True)


def time_clients(ask: Ask, clients: int, photos: list[bytes], remark: str) -> None:
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        median, slow = 1000 * np.quantile(list(pool.map(ask, photos)), [0.5, 0.95])
    print(
        f"serve, {clients} client(s): {len(photos) / (time.perf_counter() - start):.1f} photos/s; "
        f"median {median:.0f} ms, 95% within {slow:.0f} ms {remark}",
        flush=True,
    )


@contextmanager
def sending_huge(ask: Ask, side: int) -> Iterator[None]:
    """Two more clients send small files of `side`² pixels, one after another, unless that is 0."""
    done = threading.Event()
    waits = []

    def send() -> None:
        while not done.is_set():
            waits.append(ask(png.getvalue()))

    if side:
        Image.new("P", (side, side)).save(png := io.BytesIO(), "PNG", bits=1)
    with ThreadPoolExecutor(2) as pool:
        senders = [pool.submit(send) for _ in range(2 if side else 0)]
        try:
            yield
        finally:
            done.set()
    for sender in senders:
        sender.result()
    if waits:
        print(f"  the large ones: median {statistics.median(waits):.1f} s", flush=True)


def time_server(bundle: Path, photos: list[bytes]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def ask(photo: bytes) -> float:
        start = time.perf_counter()
        requests.post(f"http://127.0.0.1:{port}/predict", photo).raise_for_status()
        return time.perf_counter() - start

    command = [OS2E, "serve", bundle, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    ask(photos[0])
                    break
                except requests.ConnectionError:
                    time.sleep(0.2)
            for side in (0, *HUGE_SIDES):
                for clients, asked in ((1, photos[:60]), (CLIENTS, photos)):
                    with sending_huge(ask, side):
                        time_clients(ask, clients, asked, f"beside PNGs of {side}²" * bool(side))
        finally:
            server.terminate()


def main(folder: Path) -> None:
    files, run_id = read_dataset(folder).test.some(480).files, os2e_run(folder)["run_id"]
    bundle = find_bundle(run_id)
    time_command("--help", "--help")
    time_command("predict one photo, from a bundle", "predict", bundle, files[0])
    time_command("predict one photo, from a run", "predict", run_id, files[0])
    time_command(f"predict {len(files)} photos", "predict", bundle, *files, times=1)
    time_command("inspect", "inspect", folder, times=1)
    time_command("report", "report", run_id)
    time_command("run, nothing changed", "run", folder)
    time_command("rerun --stage evaluate", "rerun", run_id, "--stage", "evaluate", times=1)
    time_server(bundle, [Path(file).read_bytes() for file in files])


if __name__ == "__main__":
    with home():
        main(Path(sys.argv[1]))
