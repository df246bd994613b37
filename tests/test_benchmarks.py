"""The scripts that are meant for machines and data that the tests lack still start."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from os2e.data.datasets import list_photos

from os2e.data.settings import PhotoSettings

from samples import numbered, write_photos

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
BARE = """
import runpy, sys
sys.modules |= dict.fromkeys(["kfp", "mlflow", "boto3", "botocore", "open_clip", "openpyxl"])
sys.argv = ["gpu.py", "--device", "cpu", "--model", "test_resnet", "--photos", "2", "--batch", "2"]
runpy.run_path("gpu.py", run_name="__main__")
"""


def test_the_gpu_benchmark_runs_without_the_pipelines_libraries():
    lines = subprocess.check_output([sys.executable, "-c", BARE], cwd=BENCHMARKS, text=True)
    assert lines.count("photos/s") == 5


def test_the_uiuc_table_has_70_training_and_60_test_photos_a_class(tmp_path):
    write_photos(tmp_path, numbered(["polo", "rock climbing"], 137))
    table = subprocess.check_output([sys.executable, BENCHMARKS / "uiuc_split.py", tmp_path])
    (tmp_path / "split.csv").write_bytes(table)
    photos = list_photos(str(tmp_path / "split.csv"), PhotoSettings()).photos
    assert sorted(Counter((p.event, p.split) for p in photos).values()) == [60, 60, 70, 70]
