"""Real `os2e` processes are stopped, starved and raced, and must lose nothing."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest
import torch

import os2e
from os2e.backbones.engine import Engine
from os2e.components.features import Features
from os2e.errors import UserError
from os2e.features.store import FeatureStore
from os2e.pipeline.steps import run_step
from os2e.tracking.models import find_bundle
from os2e.tracking.store import connect
from os2e.transfer.checkpoints import Checkpoint

from runs import (
    OS2E,
    carried_out,
    command,
    contents,
    only_plan,
    open_runs,
    plan_rerun,
    run_components,
    started,
    wait_until,
)

LONG = ("training.steps=150", "training.dropout=0.3", "regimes=[data]")


def sets(assignments):
    return [part for assignment in assignments for part in ("--set", assignment)]


def is_running(stage):
    """MLflow creates every run as RUNNING; one that has really started has its parameters."""
    query = f"attributes.status = 'RUNNING' and tags.`os2e.stage` = '{stage}'"
    return any(run.data.params for run in connect().search(connect().stages_experiment, query))


def group_is_gone(process):
    listed = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True)
    members = [line.split() for line in listed.stdout.splitlines()]
    return not any(group == str(process.pid) and state[0] != "Z" for group, state in members)


def test_killed_again_and_again_the_same_command_arrives_at_the_undisturbed_model(
    photos, config, tmp_path, monkeypatch
):
    undisturbed = run_components(photos, config, *LONG)
    monkeypatch.setenv("OS2E_HOME", str(home := tmp_path / "home"))
    arguments = ["run", photos, "--config", config, *sets(LONG), "--json"]

    def saved():
        return next(home.glob("artifacts/*/artifacts/checkpoints/held-out.pt"), None)

    for moment, stop in (
        (partial(is_running, "features"), signal.SIGKILL),
        (saved, signal.SIGKILL),
        (partial(is_running, "evaluate"), signal.SIGTERM),
    ):
        with started(*arguments, OS2E_CHECKPOINT_SECONDS=0.2) as process:
            wait_until(moment, process)
            process.send_signal(stop)
            process.communicate()
        wait_until(partial(group_is_gone, process))

    result = json.loads(command(*arguments).stdout)
    redone = {stage["name"] for stage in result["stages"] if not stage["reused"]}
    assert redone <= {"evaluate", "publish"}
    assert contents(find_bundle("latest")) == contents(undisturbed.bundle)
    assert json.loads((find_bundle("latest").parents[2] / "summary.json").read_bytes()) == (
        json.loads((undisturbed.folder / "summary.json").read_bytes())
    )
    assert open_runs() == set()


def test_the_next_attempt_goes_on_from_a_whole_checkpoint_and_ignores_a_damaged_one(
    photos, small, own_home, monkeypatch
):
    monkeypatch.setenv("OS2E_CHECKPOINT_SECONDS", "1e-9")
    steps, save = [], Checkpoint.save

    def save_and_stop_at(last, checkpoint, state):
        save(checkpoint, state)
        steps.append(state["log"]["step"])
        if steps[-1] == last:
            raise KeyboardInterrupt

    def attempt(last):
        monkeypatch.setattr(Checkpoint, "save", lambda *args: save_and_stop_at(last, *args))
        with pytest.raises(KeyboardInterrupt):
            run_components(photos, small, "training.steps=8")

    attempt(2)
    attempt(4)
    assert steps == [1, 2, 3, 4]
    for file in own_home.rglob("held-out.pt"):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    attempt(1)
    assert steps[4:] == [1]


@pytest.mark.parametrize(("send", "ranks"), [(os.killpg, 2), (os.kill, 1)])
def test_ctrl_c_leaves_no_child_and_no_open_run(trained, photos, config, home, send, ranks):
    before, old = open_runs(), set(home.rglob("*.pt"))
    arguments = ["run", photos, "--config", config, "--set", f"training.steps=100000{ranks}"]
    with started(*arguments, OS2E_RANKS=ranks, OS2E_CHECKPOINT_SECONDS=0.2) as process:
        try:
            wait_until(lambda: set(home.glob("artifacts/*/*/checkpoints/*.pt")) - old, process)
            send(process.pid, signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
            wait_until(partial(group_is_gone, process))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 130
    assert open_runs() <= before


def test_a_diverged_loss_ends_the_run_with_its_message(trained, photos, config):
    before = open_runs()
    done = command(
        "run", photos, "--config", config, "--set", "streams.objects.learning_rate=1e30", status=2
    )
    assert "diverged" in done.stderr.splitlines()[-1]
    assert open_runs() <= before


def test_a_task_that_kfp_retries_skips_its_finished_jobs_and_reopens_the_run(
    photos, small, own_home, monkeypatch
):
    run, done, work = only_plan(photos, small), [], Features.run

    def fail_once_on_the_test_photos(stage, job):
        done.append(len(job.listing(stage.part)))
        if done == [64, 16]:
            raise RuntimeError("the node went away")
        return work(stage, job)

    monkeypatch.setattr(Features, "run", fail_once_on_the_test_photos)
    with pytest.raises(RuntimeError, match="went away"):
        carried_out(run)
    assert connect().status(run.plan.run_id) == "FAILED"
    run_step(run.batch.model_dump(), "responses", *run.batch.items("responses"), "")
    assert connect().status(run.plan.run_id) == "RUNNING"
    assert carried_out(run).summary.photos["test"] == 16
    assert done == [64, 16, 16]


def test_two_runs_at_once_on_a_fresh_home_are_both_right(photos, small, tmp_path, monkeypatch):
    alone = contents(run_components(photos, small).bundle)
    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "home"))
    both = [started("run", photos, "--config", small, "--json") for _ in range(2)]
    for process in both:
        printed, progress = process.communicate()
        assert process.returncode == 0, progress
        assert contents(find_bundle(json.loads(printed)["run_id"])) == alone


def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(photos, small, tmp_path):
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "none", str(tmp_path)]
    if sys.platform != "linux" or subprocess.run([*private, *mount]).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    script = '"$@"; echo $?; "$1" prune >&2; mount -o remount,size=500m "$OS2E_HOME"; "$@" --json'
    run = [OS2E, "run", photos, "--config", small]
    done = subprocess.run(
        [*private, "sh", "-c", f'{" ".join(mount[:-1])} "$OS2E_HOME"; {script}', "sh", *run],
        env={**os.environ, "OS2E_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    status, _, printed = done.stdout.partition("\n")
    assert status == "2"
    assert f"the disk of {tmp_path} is full" in done.stderr
    assert "Deleted 1 runs" in done.stderr
    assert "Traceback" not in done.stderr
    assert json.loads(printed)["metrics"] == run_components(photos, small).summary.metrics


@pytest.fixture
def small_gpu(monkeypatch):
    """A stand-in, as the tests have no GPU: the error that torch raises, past so many crops."""
    monkeypatch.setenv("OS2E_CROPS_PER_PASS", "32")
    encode = Engine.encode

    def limit(crops):
        def limited(engine, pixels):
            if len(pixels) > crops:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
            return encode(engine, pixels)

        monkeypatch.setattr(Engine, "encode", limited)

    return limit


def test_out_of_gpu_memory_is_met_with_smaller_passes(photos, small, small_gpu, own_home):
    roomy = run_components(photos, small, "training.crops=random")
    expected = os2e.load(roomy.bundle).predict(photos / "test")
    small_gpu(5)
    shutil.rmtree(FeatureStore().folder)
    for stage in ("features", "finetune"):
        os.environ["OS2E_CROPS_PER_PASS"] = "32"
        tight = carried_out(plan_rerun(roomy, stage))
        assert os.environ["OS2E_CROPS_PER_PASS"] == "4"
    os.environ["OS2E_CROPS_PER_PASS"] = "32"
    for answer, right in zip(
        os2e.load(tight.bundle).predict(photos / "test"), expected, strict=True
    ):
        assert answer["scores"] == pytest.approx(right["scores"], abs=1e-3)
    small_gpu(0)
    with pytest.raises(UserError, match="ran out of memory on a single photo"):
        os2e.load(tight.bundle).predict(photos / "test")


def test_a_damaged_model_is_refused_until_a_rerun_makes_it_anew(photos, small, own_home):
    run = run_components(photos, small)
    whole = contents(run.bundle)
    weights = run.bundle / "objects" / "source.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(UserError, match=r"damaged.*os2e rerun"):
        os2e.load("latest")
    assert contents(carried_out(plan_rerun(run, "publish")).bundle) == whole
