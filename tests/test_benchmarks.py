"""The scripts that are meant for machines and data that the tests lack still start."""

import ast
import importlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from os2e.data.recognition import read_photos
from os2e.data.settings import PhotoSettings

from samples import numbered, write_photos

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
SCRIPTS = [*sorted(BENCHMARKS.glob("*.py")), BENCHMARKS.parent / "docker" / "bake.py"]
BARE = """
import runpy, sys
sys.modules |= dict.fromkeys(["kfp", "mlflow", "boto3", "botocore", "open_clip", "openpyxl"])
sys.modules |= dict.fromkeys(["av", "cv2", "imagecodecs", "numba", "openvino", "sklearn"])
runpy.run_path("../tests/gpu/test_devices.py")
sys.argv = ["gpu.py", "--device", "cpu", "--model", "test_resnet", "--vits", "test_vit", "test_vit"]
sys.argv += ["--photos", "2", "--batch", "2", "--turns", "1"]
runpy.run_path("gpu.py", run_name="__main__")
"""


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_what_a_script_imports_from_os2e_exists(script):
    """Imports inside functions count too: a contender makes its own, in its own process."""
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            for name in (alias.name for alias in node.names if alias.name.startswith("os2e")):
                importlib.import_module(name)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("os2e"):
            names = [alias.name for alias in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == [], node.module


def test_constructed_photos_are_distinct_and_fill_every_class(tmp_path):
    write_photos(tmp_path / "real", numbered(["polo", "rowing"], 2))
    variants = importlib.import_module("constructed").Variants(tmp_path / "real", 3)
    variants.write(tmp_path / "made", range(30))
    photos = read_photos(str(tmp_path / "made"), PhotoSettings()).items
    assert list(Counter(photo.event for photo in photos).values()) == [10, 10, 10]
    assert len({Path(photo.location).read_bytes() for photo in photos}) == 30


def test_the_gpu_check_runs_without_the_pipelines_libraries():
    lines = subprocess.check_output([sys.executable, "-c", BARE], cwd=BENCHMARKS, text=True)
    assert lines.count("photos/s") == 15


def test_the_uiuc_table_has_70_training_and_60_test_photos_a_class(tmp_path):
    write_photos(tmp_path, numbered(["polo", "rock climbing"], 137))
    table = subprocess.check_output([sys.executable, BENCHMARKS / "uiuc_split.py", tmp_path])
    (tmp_path / "split.csv").write_bytes(table)
    photos = read_photos(str(tmp_path / "split.csv"), PhotoSettings()).items
    assert sorted(Counter((p.event, p.split) for p in photos).values()) == [60, 60, 70, 70]
