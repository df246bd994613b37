"""Servers that go away, refuse, or give back something other than what they were given."""

import json
import signal
import time

import boto3
import pytest

from os2e.errors import UserError
from os2e.features.filling import References
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.models import find_bundle
from os2e.tracking.store import connect

from runs import (
    carried_out,
    command,
    contents,
    plan_rerun,
    run_components,
    started,
    wait_until,
)
from servers import free_port

STEPS = "training={steps: 600, trial: false}"


@pytest.fixture(autouse=True)
def bucket(services, own_home, monkeypatch, request):
    for name, value in services.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name)
    return boto3.Session().resource("s3").Bucket(services.bucket)


@pytest.fixture(scope="module")
def undisturbed(photos, small):
    return contents(run_components(photos, small, STEPS).bundle)


def checkpoints(bucket):
    return [o for o in bucket.objects.all() if o.key.endswith("checkpoints/held-out.pt")]


def test_training_outlasts_a_minute_without_mlflow_and_s3(
    undisturbed, services, bucket, photos, small
):
    arguments = ["run", photos, "--config", small, "--set", STEPS]
    with started(*arguments, OS2E_CHECKPOINT_SECONDS=0.5) as process:
        wait_until(lambda: checkpoints(bucket), process)
        services.mlflow.stop()
        services.s3.stop()
        try:
            time.sleep(60)
        finally:
            services.s3.start()
            services.mlflow.start()
        progress = process.communicate()[1]
    assert process.returncode == 0, progress
    assert contents(find_bundle("latest")) == undisturbed
    assert checkpoints(bucket) == []


def test_another_machine_takes_over_a_killed_runs_checkpoint(
    undisturbed, bucket, photos, small, tmp_path, monkeypatch
):
    arguments = ["run", photos, "--config", small, "--set", STEPS]
    with started(*arguments, OS2E_CHECKPOINT_SECONDS=0.5, OS2E_HOME=tmp_path / "lost") as process:
        wait_until(lambda: checkpoints(bucket), process)
        process.send_signal(signal.SIGKILL)
        process.communicate()
    reached = []
    monkeypatch.setattr(
        "os2e.transfer.training.progress.report", lambda done, total: reached.append((done, total))
    )
    assert contents(run_components(photos, small, STEPS).bundle) == undisturbed
    assert reached.count((600, 600)) == 3  # a fit for each of two folds, and the final one
    assert reached.count((1, 600)) == 2


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}"),
        ("MLFLOW_TRACKING_PASSWORD", "wrong-password"),
        ("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}"),
        ("AWS_SECRET_ACCESS_KEY", "wrong-key"),
    ],
)
def test_a_wrong_address_or_key_is_named_without_waiting(photos, small, setting, value):
    with started("run", photos, "--config", small, **{setting: value}) as process:
        try:
            (line,) = process.communicate(timeout=60)[1].splitlines()  # patience lasts 10 minutes
        finally:
            process.kill()
    assert process.returncode == 2
    assert setting in line
    assert "wrong-" not in line


def test_an_object_changed_in_s3_is_never_trusted(bucket, photos, small, tmp_path, monkeypatch):
    def reverse(uri):
        stored = bucket.Object(uri.split("/", 3)[3])
        stored.put(Body=stored.get()["Body"].read()[::-1])

    first = run_components(photos, small)
    first_features = first.output("features/train")
    codes = Artifacts(connect(), first.plan.job("soft-codes/objects").run_id)
    reverse(f"{codes.remote.uri}/responses.npz")
    second = run_components(photos, small)
    assert second.redone_stages & {"soft-codes", "responses"} == {"soft-codes"}
    assert second.summary == first.summary

    # A shard of the feature store is checked only when it is fetched.
    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "another"))
    shards = References.load(first_features / "references.json").shards
    reverse(f"{connect().features.remote.uri}/{shards['objects/embedding/keep-224-1'][0]}.arrow")
    with pytest.raises(UserError, match="is damaged"):
        carried_out(plan_rerun(second, "responses"))
    third = run_components(photos, small)
    assert (third.redone, third.items) == ({"features/train"}, (64, 16))
    assert json.loads(command("runs", "--json").stdout)[1]["status"] == "FAILED"
