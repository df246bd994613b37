"""`prune`, and a store that its users rename, delete from and share."""

import json
import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from mlflow.entities import ViewType

import os2e
from os2e.errors import UserError
from os2e.features.store import FeatureStore
from os2e.planning.jobs import load_plan, stage_runs_of
from os2e.tracking import store as stores
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.models import register
from os2e.tracking.pruning import prune
from os2e.tracking.runs import all_runs, stop_run
from os2e.tracking.store import connect

from runs import Run, carried_out, command, contents, only_plan, plan_rerun, run_components
from samples import write_photos

ALPHAS = (0.1, 0.2, 0.3)


@pytest.fixture(scope="module")
def stored(photos, small, tmp_path_factory):
    """A home with three finished runs, which share their first stages."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OS2E_HOME", str(home := tmp_path_factory.mktemp("stored") / "home"))
        each = [run_components(photos, small, f"streams.objects.alpha={a}") for a in ALPHAS]
    return home, [run.plan.run_id for run in each]


@pytest.fixture
def three(stored, own_home):
    """Those runs, oldest first, in a copy of their home."""
    shutil.copytree(stored[0], own_home)
    return [Run(load_plan(id_), Artifacts(connect(), id_).folder) for id_ in stored[1]]


def anew():
    """The store as the next command finds it."""
    stores._connect.cache_clear()
    return connect()


def pruned(keep=None, **options):
    return prune(anew(), stage_runs_of, keep=keep, dry_run=False, **options)


def listed():
    return [run.run_id for run in all_runs(anew())][::-1]


def ids(*runs):
    return [run.plan.run_id for run in runs]


def assert_whole(run):
    """Its own files are there, and every one of its stages would be reused."""
    store = anew()
    assert Artifacts(store, run.plan.run_id).is_intact()
    again = plan_rerun(run, "publish")
    stop_run(store, again.plan.run_id, "KILLED")
    assert again.redone == {"publish"}
    store.client.delete_run(again.plan.run_id)


def forget_first_names(home):
    """As an earlier release left its experiments."""
    with closing(sqlite3.connect(home / "mlflow.db")) as db, db:
        db.execute("DELETE FROM experiment_tags WHERE key = 'os2e.first_name'")


def test_prune_frees_only_what_no_kept_run_or_registered_model_needs(
    three, photos, small, own_home
):
    store = connect()
    registered, old, newest = three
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


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("renamed", ["runs", "stages"])
def test_a_renamed_experiment_is_followed(renamed, tagged, three, own_home, monkeypatch):
    store = connect()
    before = store.runs_experiment, store.stages_experiment
    store.client.rename_experiment(before[renamed == "stages"], "weddings")
    if not tagged:
        forget_first_names(own_home)
    assert pruned() == ([], [], 0)
    assert listed() == ids(*three)
    assert_whole(three[0])
    if renamed == "runs":
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "weddings")
    assert (anew().runs_experiment, connect().stages_experiment) == before


def test_stages_that_another_experiments_runs_use_are_kept(three, own_home):
    store = connect()
    store.client.rename_experiment(store.runs_experiment, "weddings")
    forget_first_names(own_home)
    store.client.create_experiment("os2e")
    before = contents(own_home / "artifacts")
    assert pruned(keep=0) == ([], [], 0)
    assert contents(own_home / "artifacts") == before


@pytest.mark.parametrize("deleted", ["runs", "stages"])
def test_a_deleted_experiment_is_restored_without_what_was_pruned(deleted, three, photos):
    register(store := connect(), three[1].plan.run_id, "shipped")
    gone = pruned(keep=1)
    store.client.delete_experiment(getattr(store, f"{deleted}_experiment"))
    done = command("predict", "models:/shipped/1", photos / "test", "--json")
    assert len(json.loads(done.stdout)) == 16 and "Restored" in done.stderr
    assert pruned() == ([], [], 0)
    assert listed() == ids(*three[1:])
    assert_whole(three[2])
    states = {store.client.get_run(id_).info.lifecycle_stage for id_ in gone.runs + gone.stage_runs}
    assert states == {"deleted"}


@pytest.mark.parametrize("names_its_run", [True, False])
def test_a_model_registered_from_a_stages_run_outlives_prune(names_its_run, three, photos):
    store, stage = connect(), three[0].plan.job("publish").run_id
    store.client.create_registered_model("shipped")
    source = f"{store.artifact_uri(stage)}/model"
    store.client.create_model_version("shipped", source, stage if names_its_run else None)
    assert pruned(keep=1).runs == ids(three[1])
    assert len(os2e.load("models:/shipped/1").predict(photos / "test")) == 16

    shutil.rmtree(three[0].output("publish") / "model")
    with pytest.raises(UserError, match=f"os2e rerun {ids(*three)[0][:8]} --stage publish"):
        os2e.load("models:/shipped/1")
    assert contents(carried_out(plan_rerun(three[0], "publish")).bundle) == contents(
        three[0].bundle
    )
    shutil.rmtree(three[0].folder)
    with pytest.raises(UserError, match="cannot be redone, so train again"):
        os2e.load("models:/shipped/1")


def test_a_lost_plan_stops_prune_until_its_run_is_deleted(three):
    (three[0].folder / "plan.json").unlink()
    with pytest.raises(UserError, match=f"{ids(*three)[0][:8]} .* delete that run in MLflow"):
        pruned()
    connect().client.delete_run(three[0].plan.run_id)
    assert pruned().runs == ids(three[0])


def test_a_shared_store_loses_only_the_users_own_runs(three, own_home, tmp_path, monkeypatch):
    client = connect().client
    for run, user in zip(three, ("ana", "bo", "ana"), strict=True):
        for id_ in (*ids(run), *(job.run_id for job in run.plan.jobs if not job.reused)):
            client.set_tag(id_, "mlflow.user", user)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", connect().uri)
    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "laptop"))
    done = command("prune", "--keep", 0, OS2E_USER="cy")
    assert "Deleted 0 runs and 0 stage runs" in done.stdout
    assert '3 run(s) that are not of the user "cy"' in done.stderr
    monkeypatch.setenv("OS2E_USER", "ana")
    assert pruned(keep=1).runs == ids(three[0])
    assert pruned(keep=0).runs == ids(three[2])
    assert_whole(three[1])  # on stages that Ana's first run made
    assert three[1].plan.run_id in pruned(keep=0, all_users=True).runs
    assert contents(own_home / "artifacts") == {}


def test_in_a_home_the_users_runs_are_those_of_their_login_or_of_none(three, monkeypatch):
    client = connect().client
    client.set_tag(three[0].plan.run_id, "mlflow.user", "ana@her old laptop")
    client.set_tag(three[1].plan.run_id, "mlflow.user", "bo@here")
    client.delete_tag(three[2].plan.run_id, "mlflow.user")
    monkeypatch.setenv("OS2E_USER", "ana@here")
    assert pruned(keep=0).runs == ids(three[2], three[0])


def prune_until_killed(writes):
    """SIGKILL this process at its nth change to the store."""

    def counted(write):
        def then_perhaps_die(*arguments):
            nonlocal writes
            write(*arguments)
            if not (writes := writes - 1):
                os.kill(os.getpid(), signal.SIGKILL)

        return then_perhaps_die

    client = connect().client
    for name in ("set_tag", "delete_run", "restore_run"):
        setattr(client, name, counted(getattr(client, name)))
    Artifacts.delete = counted(Artifacts.delete)
    prune(connect(), stage_runs_of, keep=1, dry_run=False)


@pytest.mark.parametrize("writes", [1, 2, 9, 22])
def test_a_killed_prune_leaves_each_run_whole_or_gone_and_the_next_finishes(writes, three):
    child = multiprocessing.get_context("spawn").Process(target=prune_until_killed, args=[writes])
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    left = [run for run in three if run.plan.run_id in listed()]
    assert three[2] in left and len(left) < 3
    for run in left:
        assert_whole(run)

    pruned()
    store = anew()
    used = {*ids(*left), *(job.run_id for run in left for job in run.plan.jobs)}
    experiments = [store.runs_experiment, store.stages_experiment]
    active = store.client.search_runs(experiments, "", ViewType.ACTIVE_ONLY)
    assert {run.info.run_id for run in active} == used
    assert {folder.name for folder in (store.folder / "artifacts").iterdir()} == used | {"features"}


def test_stages_that_an_earlier_releases_killed_prune_left_deleted_come_back(three):
    for job in three[0].plan.jobs:
        connect().client.delete_run(job.run_id)
    assert pruned() == ([], [], 0)
    assert_whole(three[0])


def test_a_stage_that_a_run_picks_up_while_prune_is_deciding_is_kept(three, photos, small):
    store, started = connect(), []

    def stages_of(run_id):
        if not started:
            started.append(only_plan(photos, small, f"streams.objects.alpha={ALPHAS[0]}"))
        return stage_runs_of(run_id)

    assert prune(store, stages_of, keep=1, dry_run=False).runs == ids(three[1], three[0])
    assert started[0].redone == set()
    assert_whole(carried_out(started[0]))


def test_features_go_once_no_run_refers_to_them_and_an_archives_only_if_asked(
    three, own_photos, small, tmp_path
):
    def stored():
        return set(FeatureStore().files())

    shared = stored()
    write_photos(own_photos / "train" / "007", ["new.jpg"], first_seed=400)
    edited, archive = (
        run_components(own_photos, small),
        write_photos(tmp_path / "archive", ["a.jpg"], 401),
    )
    with_new = stored()
    command("predict", edited.bundle, archive, "--output", tmp_path / "labels")
    archived = stored() - with_new
    assert shared < with_new and archived

    (FeatureStore().folder / f".{min(shared).replace('v1.', 'v1.0')}.0.os2e-partial").touch()
    connect().client.delete_run(edited.plan.run_id)
    under_way = only_plan(own_photos / "train", small)
    pruned()
    assert with_new <= stored()

    stop_run(connect(), under_way.plan.run_id, "KILLED")
    assert pruned().freed_bytes > 0
    assert stored() == shared | archived
    assert_whole(three[0])
    pruned(keep=0, archives=True)
    assert stored() == set()
