"""Runs that a cluster left open are closed, and those that it may still be at are not."""

import time
from types import SimpleNamespace

import pytest

from os2e.planning.jobs import stage_runs_of
from os2e.tracking import heartbeats, runs, stages
from os2e.tracking.pruning import prune
from os2e.tracking.store import connect

from runs import open_runs, wait_until

MINUTE, HOUR = 60, 3600


@pytest.fixture
def kfp_run(own_home, monkeypatch):
    """Opens a pipeline run with two jobs to do, as the KFP run of a name."""

    def opened(owner):
        with monkeypatch.context() as patch:
            patch.setenv("_KFP_RUNTIME", "true")
            patch.setenv("OS2E_KFP_RUN_ID", owner)
            run_id = runs.open_run(connect(), "run", {}, {})
        return run_id, [stages.schedule(connect(), name, name, run_id) for name in ("a", "b")]

    return opened


def start(job):
    connect().set_status(job, "RUNNING")
    with heartbeats.beating(connect(), job):
        pass


def statuses_after(seconds, monkeypatch):
    monkeypatch.setattr(heartbeats, "time", SimpleNamespace(time=lambda: time.time() + seconds))
    return [run.status for run in runs.all_runs(connect())][::-1]


def test_a_run_whose_pod_fell_silent_is_closed_and_one_in_a_queue_only_after_a_day(
    kfp_run, monkeypatch
):
    start(kfp_run("killed")[1][0])
    kfp_run("waiting")
    assert statuses_after(10 * MINUTE, monkeypatch) == ["RUNNING", "RUNNING"]
    assert statuses_after(20 * MINUTE, monkeypatch) == ["KILLED", "RUNNING"]
    assert statuses_after(25 * HOUR, monkeypatch) == ["KILLED", "KILLED"]
    assert open_runs() == set()


def test_a_job_at_work_keeps_its_whole_sweep_open(kfp_run, monkeypatch):
    (_, (job, _)), _ = kfp_run("sweep"), kfp_run("sweep")
    start(job)
    monkeypatch.setattr(heartbeats, "_BEAT_SECONDS", 0.01)
    with heartbeats.beating(connect(), job):
        monkeypatch.setattr(heartbeats, "time", SimpleNamespace(time=lambda: time.time() + 2e5))
        tags = lambda: connect().client.get_run(job).data.tags  # noqa: E731
        wait_until(lambda: int(tags()["os2e.heartbeat"]) > time.time() + 1e5)
    assert statuses_after(2e5, monkeypatch) == ["RUNNING", "RUNNING"]


def test_the_jobs_that_a_failed_run_never_started_are_closed_and_it_stays_failed(
    kfp_run, monkeypatch
):
    run_id, (job, _) = kfp_run("failed")
    for failed in (job, run_id):
        connect().set_status(failed, "FAILED")
    assert statuses_after(0, monkeypatch) == ["FAILED"] and open_runs()
    assert statuses_after(20 * MINUTE, monkeypatch) == ["FAILED"] and not open_runs()


def test_prune_takes_a_terminated_run_once_kfp_can_no_longer_be_retrying_it(kfp_run, monkeypatch):
    run_id, jobs = kfp_run("terminated")
    start(jobs[0])
    statuses_after(20 * MINUTE, monkeypatch)
    assert prune(connect(), stage_runs_of, keep=None, dry_run=True, all_users=True).runs == []
    connect().client.set_terminated(run_id, "KILLED", int(time.time() - 2 * HOUR) * 1000)
    pruned = prune(connect(), stage_runs_of, keep=None, dry_run=False, all_users=True)
    assert (pruned.runs, set(pruned.stage_runs)) == ([run_id], set(jobs))
