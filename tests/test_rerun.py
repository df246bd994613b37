"""Rerunning, sweeping, comparing and pruning."""

import json
import shutil

import pytest

import os2e
from os2e.cli.compare import compared
from os2e.components.jobs import stage_runs_of
from os2e.errors import UserError
from os2e.pipeline.photos import STAGES
from os2e.settings.layers import swept
from os2e.tracking.models import register
from os2e.tracking.pruning import prune
from os2e.tracking.runs import all_runs, stop_run
from os2e.tracking.store import connect

from runs import carried_out, command, contents, only_plan, plan_rerun, run_components
from samples import encoded, picture

AFTER_FUSE = {"fuse", "package", "evaluate", "publish"}


@pytest.fixture(scope="module")
def trained(photos, config):
    """Not the other modules' run: a later run would take up the results of these reruns."""
    return run_components(photos, config, "seed=7")


@pytest.mark.parametrize("stage", STAGES)
def test_any_stage_is_redone_and_nothing_before_it(trained, stage):
    rerun, order = plan_rerun(trained, stage), list(STAGES)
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
    monkeypatch.setattr("os2e.components.keys._library_versions", lambda: {"torch": "newer"})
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


def test_prune_frees_only_what_no_kept_run_or_registered_model_needs(photos, small, own_home):
    store = connect()
    registered, old, newest = (
        run_components(photos, small, f"streams.objects.alpha={alpha}") for alpha in (0.1, 0.2, 0.3)
    )
    register(store, registered.plan.run_id, "shipped")
    failed, running = (only_plan(photos, small, f"seed={seed}") for seed in (1, 2))
    stop_run(store, failed.plan.run_id, "FAILED")

    before = contents(own_home / "artifacts")
    foreseen = prune(store, stage_runs_of, keep=1, dry_run=True)
    assert contents(own_home / "artifacts") == before
    assert json.loads(command("prune", "--json").stdout)["runs"] == [failed.plan.run_id]
    pruned = prune(store, stage_runs_of, keep=1, dry_run=False)
    assert foreseen.runs == [failed.plan.run_id, *pruned.runs]
    assert set(pruned.stage_runs) == {job.run_id for job in old.plan.jobs if not job.reused}
    assert pruned.freed_bytes > 0
    assert not old.folder.exists()
    assert prune(store, stage_runs_of, keep=1, dry_run=False) == ([], [], 0)

    kept = [running, newest, registered]
    assert [run.run_id for run in all_runs(store)] == [run.plan.run_id for run in kept]
    assert len(os2e.load("models:/shipped/1").predict(photos / "test")) == 16
    assert only_plan(photos, small, "streams.objects.alpha=0.3").redone == set()
    assert carried_out(running).summary.photos["test"] == 16
