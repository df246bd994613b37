"""os2e as a user starts it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

OS2E = Path(sys.executable).with_name("os2e")


def os2e_run(data: Path, *options: str) -> dict:
    """What `os2e run --json` prints, and the `seconds` that it took."""
    start = time.perf_counter()
    outcome = json.loads(subprocess.check_output([OS2E, "run", data, "--json", *options]))
    return outcome | {"seconds": time.perf_counter() - start}


def sets(*assignments: str) -> list[str]:
    return [word for assignment in assignments for word in ("--set", assignment)]


@contextmanager
def home(*, fresh: bool = False) -> Iterator[None]:
    """An empty home for the block, unless OS2E_HOME names one to keep the runs in."""
    before = os.environ.get("OS2E_HOME")
    with TemporaryDirectory() as scratch:
        os.environ["OS2E_HOME"] = scratch if fresh or not before else before
        try:
            yield
        finally:
            del os.environ["OS2E_HOME"]
            if before:
                os.environ["OS2E_HOME"] = before
