"""What a release stored still opens. The release's own code, from git, does the storing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import os2e
from os2e.components.jobs import load_plan
from os2e.pipeline.presets import load_settings

from runs import Run, carried_out, plan_rerun

RELEASES = {"0.1.0": "acc54c6"}
STORE = """
import json, sys, os2e
from runs import run_components
run = run_components(sys.argv[1], sys.argv[2], "package.keep_known=0.7")
print(json.dumps([run.plan.run_id, str(run.folder), os2e.load(run.bundle).predict(sys.argv[1])]))
"""


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_run_predicts_as_it_did_and_can_be_rerun(
    release, photos, classifier, own_home, tmp_path
):
    archive = subprocess.run(
        ["git", "archive", RELEASES[release]], cwd=Path(__file__).parents[1], capture_output=True
    )
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (code := tmp_path / "code").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    streams = [{"name": "objects", "source": classifier[0].model_dump()}]
    settings = {"streams": streams, "regimes": ["knowledge"], "training": {"steps": 2}}
    (config := tmp_path / "settings.yaml").write_text(json.dumps(settings))
    printed = subprocess.check_output(
        [sys.executable, "-c", STORE, photos, config],
        cwd=code,
        env=os.environ | {"PYTHONPATH": str(code / "tests")},
    )
    run_id, folder, answers = json.loads(printed)
    old = Run(load_plan(run_id), Path(folder))

    recogniser = os2e.load(run_id)
    assert recogniser.manifest.format_version == old.summary.format_version == 1
    assert None in [answer["event"] for answer in answers]
    for options in ({}, {"fast": True}):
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
