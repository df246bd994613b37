"""What a release stored still opens. The release's own code, from git, does the storing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import os2e
from os2e.pipeline.presets import load_settings
from os2e.planning.jobs import load_plan

from films import rolling, write_film
from runs import Run, carried_out, plan_rerun

RELEASES = {"0.1.0": ("acc54c6", 1), "0.2.0": ("7d76912", 2)}
"""Each one's commit, and the format version of its bundles and summaries."""
STORE = """
import json, sys, os2e
from runs import run_components
run = run_components(sys.argv[1], sys.argv[2], "package.keep_known=0.7")
print(json.dumps([run.plan.run_id, str(run.folder), os2e.load(run.bundle).predict(sys.argv[1])]))
"""
STORE_A_DETECTOR = """
import json, sys, os2e
from runs import run_detection
run = run_detection(sys.argv[1], config=sys.argv[2])
print(json.dumps([run.plan.run_id, str(run.folder), os2e.load(run.bundle).predict(sys.argv[1])]))
"""


def stored_by(release, script, data, settings, folder):
    """The run that a script stores, and its model's answers on the data."""
    archive = subprocess.run(
        ["git", "archive", RELEASES[release][0]], cwd=Path(__file__).parents[1], capture_output=True
    )
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (code := folder / "code").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    (config := folder / "settings.yaml").write_text(json.dumps(settings))
    printed = subprocess.check_output(
        [sys.executable, "-c", script, data, config],
        cwd=code,
        env=os.environ | {"PYTHONPATH": str(code / "tests")},
    )
    run_id, artifacts, answers = json.loads(printed)
    return Run(load_plan(run_id), Path(artifacts)), answers


def test_a_released_detector_predicts_as_it_did_and_can_be_rerun(classifier, own_home, tmp_path):
    for seed in range(12):
        event, step = [("slide", (2, 0)), ("background", (0, 0))][seed % 2]
        write_film(tmp_path / "clips" / event / f"{seed}.mp4", rolling(seed, step))
    settings = {"streams": [{"name": "objects", "source": classifier[0].model_dump()}]}
    old, answers = stored_by("0.2.0", STORE_A_DETECTOR, tmp_path / "clips", settings, tmp_path)
    for now, then in zip(os2e.load("latest").predict(tmp_path / "clips"), answers, strict=True):
        assert now["scores"] == pytest.approx(then["scores"], abs=1e-4)
    again = carried_out(plan_rerun(old, "evaluate"))
    assert again.redone == {"evaluate"}
    assert again.summary.metrics == pytest.approx(old.summary.metrics)


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_run_predicts_as_it_did_and_can_be_rerun(
    release, photos, classifier, own_home, tmp_path
):
    streams = [{"name": "objects", "source": classifier[0].model_dump()}]
    settings = {"streams": streams, "regimes": ["knowledge"], "training": {"steps": 2}}
    old, answers = stored_by(release, STORE, photos, settings, tmp_path)

    recogniser = os2e.load(old.plan.run_id)
    assert recogniser.manifest.format_version == old.summary.format_version == RELEASES[release][1]
    assert None in [answer["event"] for answer in answers]
    for options in ({}, {"fast": release == "0.1.0"}):  # where it changes nothing
        for now, then in zip(recogniser.predict(photos, **options), answers, strict=True):
            assert now["event"] == then["event"]
            assert now["scores"] == pytest.approx(then["scores"], abs=1e-5)
    assert load_settings("quick", old.folder / "settings.yaml").training.steps == 2

    again = carried_out(plan_rerun(old, "evaluate"))
    assert again.redone == {"evaluate"}
    assert old.summary.metrics.items() <= again.summary.metrics.items()
    retrained = carried_out(plan_rerun(old, "finetune"))
    assert retrained.redone_stages == {
        "finetune", "infer", "fuse", "package", "evaluate", "publish"
    }  # fmt: skip
    assert retrained.summary.metrics["mean_accuracy"] > 0.7
