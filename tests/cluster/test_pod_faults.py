"""A task's processes are killed as a kubelet, the kernel or KFP's UI would kill them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from os2e.pipeline.pod import task_environment
from os2e.tracking import heartbeats
from os2e.tracking.runs import find_run
from os2e.tracking.store import connect

from runs import carried_out, contents, only_plan, open_runs, run_components, wait_until

LONG = ("training.steps=400", "training.dropout=0.3")
IN_A_POD = {"_KFP_RUNTIME": "true", "OS2E_KFP_RUN_ID": "a-kfp-run", "OS2E_RETRIES": "2"}
TASK = """
import json, sys
from os2e.pipeline.handover import run_task
run_task("steps.run_step", json.loads(sys.argv[1]), "finetune", sys.argv[2], "")
"""


def ready_to_finetune(monkeypatch, *asked):
    with monkeypatch.context() as patch:
        for name, value in IN_A_POD.items():
            patch.setenv(name, value)
        return carried_out(only_plan(*asked), until="finetune")


@contextmanager
def finetuning_pod(run):
    arguments = [sys.executable, "-c", TASK, run.batch.model_dump_json()]
    with subprocess.Popen(
        [*arguments, *run.batch.items("finetune")],
        env={**os.environ, **IN_A_POD, "OS2E_CHECKPOINT_SECONDS": "0.1"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as pod:
        try:
            yield pod
        finally:
            with suppress(ProcessLookupError):
                os.killpg(pod.pid, signal.SIGKILL)


def until_a_new_checkpoint(run, pod):
    folder, since = run.output("finetune/objects/knowledge") / "checkpoints", time.time()
    wait_until(lambda: any(file.stat().st_mtime > since for file in folder.glob("*.pt")), pod)


def test_terminated_then_killed_then_crashed_a_task_arrives_at_the_undisturbed_model(
    photos, small, tmp_path, monkeypatch
):
    undisturbed = run_components(photos, small, *LONG)
    monkeypatch.setenv("OS2E_HOME", str(tmp_path))
    run = ready_to_finetune(monkeypatch, photos, small, *LONG)

    def status():
        return find_run(connect(), run.plan.run_id, finished=False).status

    with finetuning_pod(run) as pod:  # as Argo's executor ends a pod: the whole group
        until_a_new_checkpoint(run, pod)
        os.killpg(pod.pid, signal.SIGTERM)
        assert pod.communicate()[1] == ""
    assert (pod.returncode, status()) == (143, "KILLED")

    with finetuning_pod(run) as pod:  # as cgroups v2 ends one for its memory
        until_a_new_checkpoint(run, pod)
    assert status() == "RUNNING"
    with monkeypatch.context() as later:
        later.setattr(heartbeats, "time", SimpleNamespace(time=lambda: time.time() + 1000))
        assert (status(), open_runs()) == ("KILLED", set())

    with finetuning_pod(run) as pod:
        until_a_new_checkpoint(run, pod)
        (worker,) = Path(f"/proc/{pod.pid}/task/{pod.pid}/children").read_text().split()
        os.kill(int(worker), signal.SIGKILL)
        log = pod.communicate()[1]
    assert "ended by SIGKILL" in log and "retry 1 of 2" in log and "retry 2" not in log
    assert (pod.returncode, status()) == (0, "RUNNING")
    assert contents(carried_out(run).bundle) == contents(undisturbed.bundle)
    assert open_runs() == set()


def test_bad_settings_are_not_tried_again(photos, small, own_home, monkeypatch):
    run = ready_to_finetune(monkeypatch, photos, small, "streams.objects.learning_rate=1e30")
    with finetuning_pod(run) as pod:
        (line,) = pod.communicate()[1].splitlines()
    assert line.startswith("os2e: training diverged")
    assert (pod.returncode, connect().status(run.plan.run_id)) == (2, "FAILED")


def test_a_task_that_keeps_crashing_gives_up_after_its_retries():
    crash = "from os2e.pipeline.handover import run_task; run_task('steps.run_step')"
    environment = {**os.environ, **IN_A_POD, "OS2E_RETRIES": "1"}
    done = subprocess.run([sys.executable, "-c", crash], env=environment, capture_output=True)
    assert (done.returncode, done.stderr.count(b"TypeError")) == (1, 2)


@pytest.mark.parametrize(
    ("secret", "seen"),
    [
        ({"AWS_ACCESS_KEY_ID": "ours"}, {"AWS_ACCESS_KEY_ID": "ours"}),
        (
            {"AWS_DEFAULT_REGION": "ours"},
            {"AWS_DEFAULT_REGION": "ours", "AWS_ACCESS_KEY_ID": "pod", "AWS_SESSION_TOKEN": "pod"},
        ),
    ],
)
def test_our_s3_keys_are_never_mixed_with_the_pods_own(monkeypatch, secret, seen):
    own = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"), "pod")
    monkeypatch.setattr(os, "environ", own | {f"OS2E_{key}": v for key, v in secret.items()})
    assert {key: v for key, v in task_environment().items() if key.startswith("AWS_")} == seen
