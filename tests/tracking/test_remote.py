"""Against real servers on loopback: MLflow's, and SeaweedFS for S3."""

import csv
import io
import json

import boto3
import pytest

import os2e
from os2e.errors import UserError
from os2e.planning.jobs import stage_runs_of
from os2e.tracking.models import find_bundle
from os2e.tracking.pruning import prune
from os2e.tracking.runs import stop_run
from os2e.tracking.store import connect

from runs import carried_out, command, contents, only_plan, run_components
from samples import encoded, picture
from servers import free_port, mlflow_server, s3_server


def test_artifacts_also_travel_through_an_mlflow_servers_proxy(
    photos, small, tmp_path, monkeypatch
):
    server, url = mlflow_server(tmp_path)
    with server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        run_id = run_components(photos, small).plan.run_id

        monkeypatch.setenv("OS2E_HOME", str(tmp_path / "laptop"))
        assert len(os2e.load(run_id).predict(photos / "test")) == 16
        assert contents(find_bundle(run_id)) == contents(
            next((tmp_path / "store").glob(f"*/{run_id}/*/model/data/bundle"))
        )
        next((tmp_path / "store").rglob("study.npz")).unlink()
        again = only_plan(photos, small)
        assert again.redone_stages >= {"select", "soft-codes", "finetune"}
        assert "responses" not in again.redone_stages

        stop_run(connect(), again.plan.run_id, "KILLED")
        prune(connect(), stage_runs_of, keep=0, dry_run=False)
        assert contents(tmp_path / "store") == {}


def test_an_mlflow_server_that_is_not_there_is_named():
    done = command("runs", status=2, MLFLOW_TRACKING_URI=f"http://127.0.0.1:{free_port()}")
    assert "check MLFLOW_TRACKING_URI" in done.stderr


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    server, environment = s3_server(tmp_path)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with server:
        yield boto3.Session().resource("s3").create_bucket(Bucket="archive")


def test_photos_in_s3_give_what_they_give_on_disk(bucket, trained, photos, config, monkeypatch):
    files = {path.as_posix(): content for path, content in contents(photos).items()}
    for path, content in files.items():
        bucket.put_object(Key=f"my events/{path}", Body=content)
    bucket.put_object(Key="my events/train/007/.DS_Store", Body=b"")
    bucket.put_object(Key="my events too/train/other/0.jpg", Body=b"")
    table = io.StringIO()
    csv.writer(table).writerows(
        [("split", "label", "path"), *((*p.split("/")[:2], f"my events/{p}") for p in files)]
    )
    bucket.put_object(Key="labels.csv", Body=table.getvalue().encode())

    run = run_components("s3://archive/my events", config)
    assert contents(run.bundle) == contents(trained.bundle)
    assert only_plan("s3://archive/my events/", config).redone == set()

    # An object that goes after it was listed stops the run, and is not taken for a damaged photo.
    bucket.put_object(Key="my events/test/007/016.jpg", Body=encoded(picture(300)))
    planned = only_plan("s3://archive/my events", config)
    bucket.Object("my events/test/007/016.jpg").delete()
    with pytest.raises(UserError, match=r"016\.jpg was listed, but cannot be read"):
        carried_out(planned)
    bucket.put_object(Key="my events/test/007/016.jpg", Body=files["test/007/017.jpg"])
    assert "ingest/test" in only_plan("s3://archive/my events", config).redone

    found = json.loads(command("inspect", "s3://archive/labels.csv", "--json").stdout)
    assert [sum(counts.values()) for counts in found["counts"].values()] == [52, 12, 16]
    recogniser = os2e.load(trained.bundle)
    remote = recogniser.predict("s3://archive/my events/test/regatta")
    assert [a["scores"] for a in remote] == [
        a["scores"] for a in recogniser.predict(photos / "test/regatta")
    ]
    monkeypatch.setattr("os2e.files.storage._SMALL_OBJECT_BYTES", 100)  # by way of the disk
    assert recogniser.predict("s3://archive/my events/test/regatta") == remote
    wrong_key = command(
        "inspect", "s3://archive/my events", status=2, AWS_SECRET_ACCESS_KEY="wrong"
    )
    assert "AWS_SECRET_ACCESS_KEY" in wrong_key.stderr
