"""What can be checked of the image without building it."""

import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def script(name, *arguments):
    command = [sys.executable, ROOT / "docker" / name, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_every_requirement_has_a_pin_that_meets_it():
    lines = (ROOT / "docker" / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): pin for name, pin in pairs}
    needed = [Requirement(line) for line in script("requirements.py").stdout.splitlines()]
    assert {"torch", "psycopg2-binary"} <= {requirement.name for requirement in needed}
    for requirement in needed:
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin and pin in requirement.specifier, f"{requirement}: run docker/lock.sh"


def test_a_preset_that_would_not_work_offline_is_not_baked():
    refusal = script("bake.py", "paper")
    assert refusal.returncode == 1
    assert refusal.stderr.startswith('cannot bake "paper": its scenes stream comes from a URL')
