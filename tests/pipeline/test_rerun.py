"""Rerunning, sweeping and comparing."""

import json
import shutil

import pytest

from os2e.cli.compare import compared
from os2e.errors import UserError
from os2e.pipeline.photos import PHOTOS
from os2e.settings.layers import swept
from os2e.tracking.runs import all_runs
from os2e.tracking.store import connect

from runs import carried_out, command, contents, plan_rerun, run_components
from samples import encoded, picture

AFTER_FUSE = {"fuse", "package", "evaluate", "publish"}


@pytest.fixture(scope="module")
def trained(photos, config):
    """Not the other modules' run: a later run would take up the results of these reruns."""
    return run_components(photos, config, "seed=7")


@pytest.mark.parametrize("stage", PHOTOS.stage_names)
def test_any_stage_is_redone_and_nothing_before_it(trained, stage):
    rerun, order = plan_rerun(trained, stage), list(PHOTOS.stage_names)
    assert min(rerun.redone_stages, key=order.index) == stage
    for job in rerun.plan.jobs:
        old = trained.plan.job(job.name)
        assert job.reused == (job.stage != stage and job.inputs == old.inputs)
        assert job.reused == (job.run_id == old.run_id)


def test_one_branch_is_redone_and_the_old_run_is_untouched(trained):
    before = contents(trained.folder), connect().client.get_run(trained.plan.run_id).to_dictionary()
    rerun = carried_out(plan_rerun(trained, "finetune/scenes/knowledge"))
    scored = {f"infer/scenes/knowledge/{split}" for split in ("val", "test")}
    assert rerun.redone == {"finetune/scenes/knowledge"} | scored | AFTER_FUSE
    assert contents(rerun.bundle) == contents(trained.bundle)
    after = contents(trained.folder), connect().client.get_run(trained.plan.run_id).to_dictionary()
    assert after == before
    # Newer results of that branch now exist, and a rerun of the old run still stands on its own.
    assert plan_rerun(trained, "fuse").plan.job("fuse").inputs == trained.plan.job("fuse").inputs


def test_a_rerun_keeps_the_old_photos_and_results_when_the_photos_and_the_code_have_changed(
    own_photos, small, monkeypatch
):
    first = run_components(own_photos, small)
    (own_photos / "test" / "007" / "new.jpg").write_bytes(encoded(picture(1)))
    retested = carried_out(plan_rerun(first, "ingest/test"))
    assert "finetune" not in retested.redone_stages
    assert retested.summary.photos["test"] == 17
    (other,) = compared([first.plan.run_id, retested.plan.run_id])["differences"]
    assert (other["same_test_set"], other["shared_photos"]) == (False, 16)
    assert "different test set" in command("compare", first.plan.run_id, "latest").stdout

    shutil.rmtree(own_photos)
    monkeypatch.setattr("os2e.keys._version", lambda library: "newer")
    rerun = carried_out(plan_rerun(first, "fuse", "fusion.method=equal"))
    assert rerun.redone == AFTER_FUSE
    assert rerun.summary.weights == {"objects/knowledge": 1}


def test_a_setting_from_before_the_stage_is_not_ignored(trained):
    rerun = plan_rerun(trained, "fuse", "streams.objects.alpha=0.9")
    assert rerun.plan.job("finetune/objects/knowledge").config["weight"] == 0.9
    assert "finetune/objects/knowledge" in rerun.redone


def test_a_misspelt_branch_is_named(trained):
    with pytest.raises(UserError, match='did you mean "finetune/scenes"'):
        plan_rerun(trained, "finetune/scene")


def test_a_list_sweeps_a_setting_unless_the_setting_is_a_list():
    assert swept(["seed=[1, 2]", "regimes=[knowledge]", "training.steps=[3,null]"]) == [
        [f"seed={seed}", "regimes=[knowledge]", f"training.steps={steps}"]
        for seed in (1, 2)
        for steps in (3, "null")
    ]
    assert len(swept(["inference.views.sizes_px=[224, 256]", "streams=[{name: a}]"])) == 1
    assert len(swept(["inference.views.sizes_px=[[224], [224, 256]]"])) == 2


def test_a_sweep_redoes_its_stage_once_and_shares_the_rest(trained):
    done = command(
        *("rerun", trained.plan.run_id[:8], "--stage", "finetune/objects", "--json"),
        *("--set", "streams.objects.alpha=[0.7, 0.8]"),
    )
    runs = json.loads(done.stdout)["sweep"]
    tuned = [
        {s["name"] for s in run["stages"] if "finetune" in s["name"] and not s["reused"]}
        for run in runs
    ]
    assert [len(names) for names in tuned] == [3, 1]
    assert next(all_runs(connect())).name == "events quick: objects.alpha=0.8"
    found = json.loads(command("compare", *(run["run_id"] for run in runs), "--json").stdout)
    assert found["settings"] == {"streams.objects.alpha": ["0.7", "0.8"]}
    assert found["differences"][0]["same_test_set"]


def test_a_rerun_finds_the_photos_where_its_own_run_did(own_photos, small):
    run_components(own_photos, small)
    moved = run_components(own_photos.rename(own_photos.with_name("moved")), small)
    assert moved.redone == set()
    rerun = carried_out(plan_rerun(moved, "infer", "inference.views.sizes_px=[240]"))
    assert rerun.items == (80, 0) and "finetune" not in rerun.redone_stages
