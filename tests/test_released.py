"""What a release stored still opens. The release's own code, from git, does the storing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import os2e
from os2e.cli.compare import compared
from os2e.errors import UserError
from os2e.pipeline.presets import load_settings
from os2e.planning.jobs import load_plan, stage_runs_of
from os2e.tracking.pruning import prune
from os2e.tracking.runs import run_artifact
from os2e.tracking.store import connect

from films import rolling, write_film
from runs import Run, carried_out, command, plan_rerun

RELEASES = {"0.1.0": "acc54c6", "0.2.0": "7d76912", "0.3.0": "ab3537e", "0.4.0": "c7b932b"}
STORE = """
import json, sys, os2e
from runs import run_components
from os2e.tracking.models import register
from os2e.tracking.store import connect
run = run_components(sys.argv[1], sys.argv[2], "package.keep_known=0.7")
register(connect(), run.plan.run_id, "old")
print(json.dumps([run.plan.run_id, str(run.folder), os2e.load(run.bundle).predict(sys.argv[1])]))
"""
# That release passes an argument that today's PyAV no longer takes, so it is dropped for it.
STORE_A_DETECTOR = """
import json, sys, av, os2e
from runs import run_detection
from os2e.tracking.models import register
from os2e.tracking.store import connect
av_open = av.open
av.open = lambda *args, metadata_errors=None, **options: av_open(*args, **options)
run = run_detection(sys.argv[1], config=sys.argv[2])
register(connect(), run.plan.run_id, "old")
print(json.dumps([run.plan.run_id, str(run.folder), os2e.load(run.bundle).predict(sys.argv[1])]))
"""


def stored_by(release, script, data, settings, folder):
    """The run that a script stores, and its model's answers on the data."""
    archive = subprocess.run(
        ["git", "archive", RELEASES[release]], cwd=Path(__file__).parents[1], capture_output=True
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


def assert_opens(old, data, answers, tmp_path):
    """By its id, from the registry and as an export, and after a `prune`."""
    prune(connect(), stage_runs_of, keep=None, dry_run=False)
    command("export", old.plan.run_id, tmp_path / "exported", "--no-onnx")
    for model in (old.plan.run_id, "models:/old/1", tmp_path / "exported"):
        for now, then in zip(os2e.load(model).predict(data), answers, strict=True):
            assert (now["event"], now.get("detected")) == (then["event"], then.get("detected"))
            for event, moments in then.get("moments", {}).items():
                assert now["moments"][event][0] == pytest.approx(moments[0], abs=1e-4)
            assert now["scores"] == pytest.approx(then["scores"], abs=1e-4)
    assert "<h1>" in run_artifact(connect(), old.plan.run_id, "report.html").read_text("utf-8")


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0", "0.4.0"])
def test_a_released_detector_predicts_as_it_did_and_can_be_rerun(
    release, classifier, clip, own_home, tmp_path
):
    for seed in range(12):
        event, step = [("slide", (2, 0)), ("background", (0, 0))][seed % 2]
        write_film(tmp_path / "clips" / event / f"{seed}.mp4", rolling(seed, step))
    long = rolling(12, (2, 0), 200, still=100)  # 40 s, which today's settings would cut otherwise
    write_film(tmp_path / "clips" / "slide" / "long.mp4", long, rate=5)
    source = (clip if release == "0.4.0" else classifier)[0].model_dump(exclude_defaults=True)
    settings = {"streams": [{"name": "objects", "source": source}]}
    old, answers = stored_by(release, STORE_A_DETECTOR, tmp_path / "clips", settings, tmp_path)
    assert_opens(old, tmp_path / "clips", answers, tmp_path)

    if release != "0.2.0":  # its features are still of use
        shutil.rmtree(tmp_path / "clips")
    again = carried_out(plan_rerun(old, "evaluate"))
    assert ("computed afresh" in "".join(again.plan.notes)) == (release == "0.2.0")
    assert again.summary.metrics == pytest.approx(old.summary.metrics, abs=1e-3)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_a_released_run_predicts_as_it_did_and_is_rerun_by_its_own_recipe(
    release, own_photos, classifier, clip, own_home, tmp_path
):
    streams = [
        {"name": name, "source": network[0].model_dump(exclude_defaults=True)}
        for name, network in (("objects", classifier), ("scenes", clip))
    ]
    settings = {"streams": streams, "regimes": ["knowledge"], "training": {"steps": 2}}
    old, answers = stored_by(release, STORE, own_photos, settings, tmp_path)
    assert None in [answer["event"] for answer in answers]
    assert_opens(old, own_photos, answers, tmp_path)

    stored = load_settings("quick", old.folder / "settings.yaml")
    assert (stored.training.steps, stored.training.folds) == (2, 1 if release == "0.1.0" else 5)

    again = carried_out(plan_rerun(old, "fuse"))
    assert ("computed afresh" in "".join(again.plan.notes)) == (release != "0.3.0")
    assert again.summary.photos == old.summary.photos
    assert again.summary.members.keys() >= old.summary.members.keys()
    fusion = os2e.load(again.bundle).manifest.fusion
    if release == "0.1.0":  # it fused every view, and every member that had any weight
        assert len(old.summary.weights.keys() & fusion.weights.keys()) > 2 and fusion.views is None
    assert compared([old.plan.run_id, again.plan.run_id])["differences"][0]["same_test_set"]

    if release == "0.3.0":  # its features are still of use
        return
    shutil.rmtree(own_photos)
    with pytest.raises(UserError, match=r"no such file.*earlier release's format"):
        plan_rerun(old, "fuse")
