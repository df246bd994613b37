"""From `os2e submit` to a model and labels, on S3 and on MLflow with PostgreSQL and sign-in."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import boto3
import pandas as pd
import pyarrow.parquet as pq
import pytest

import os2e
from os2e.environment import user_name
from os2e.features.filling import References
from os2e.pipeline.photos import PHOTOS
from os2e.planning.jobs import load_plan, stage_runs_of
from os2e.planning.stage import Input
from os2e.tracking.models import find_bundle
from os2e.tracking.pruning import prune
from os2e.tracking.runs import find_run, run_artifact
from os2e.tracking.stages import is_reusable
from os2e.tracking.store import connect

from films import rolling, write_film
from kfp_api import kfp_api
from runs import command, contents, run_components, run_detection
from samples import write_photos


@pytest.fixture(scope="module")
def cluster(services, tmp_path_factory):
    """A stand-in for KFP that really runs what it is sent, and a laptop that is signed in."""
    folder = tmp_path_factory.mktemp("cluster")
    bare = dict(os.environ, PYTHONPATH=os.pathsep.join(map(str, Path(__file__).parents[1:3])))
    secrets = {
        name: {key: value for key, value in services.environment.items() if key.startswith(prefix)}
        for name, prefix in (("os2e-mlflow", "MLFLOW_"), ("os2e-s3", "AWS_"))
    }

    def execute(run):
        parameters = run.runtime_config.parameters
        request = {"id": run.run_id, "spec": run.pipeline_spec, "parameters": parameters}
        (folder / "run.json").write_text(json.dumps(request | {"secrets": secrets}))
        backend = [
            sys.executable,
            Path(__file__).with_name("backend.py"),
            folder / "run.json",
            folder,
        ]
        with (folder / "log").open("a") as log:
            failed = subprocess.call(backend, env=bare, stdout=log, stderr=log)
        return "FAILED" if failed else "SUCCEEDED"

    with kfp_api(execute=execute) as api, pytest.MonkeyPatch.context() as patch:
        laptop = {"OS2E_HOME": str(folder / "laptop"), "MLFLOW_EXPERIMENT_NAME": "submitted"}
        for name, value in (services.environment | laptop).items():
            patch.setenv(name, value)

        def send(*arguments, status=0):
            options = ("--host", api.url, "--gpus", 0, "--retries", 0, "--wait", "--json")
            try:
                return json.loads(command(*arguments, *options, status=status).stdout or "null")
            finally:
                print((folder / "log").read_text()[-5000:])

        bucket = boto3.Session().resource("s3").Bucket(services.bucket)
        yield SimpleNamespace(send=send, api=api, folder=folder, bucket=bucket)


@pytest.fixture(scope="module")
def submitted(cluster, services, photos, small):
    upload = ("--upload-to", f"s3://{services.bucket}/uploads")
    return cluster.send("submit", photos, "--config", small, "--shards", 2, *upload)


def test_a_sharded_run_on_uploaded_photos_gives_the_model_that_a_laptop_gives(
    submitted, cluster, photos, small, tmp_path, monkeypatch
):
    assert "features/train/shard-2-of-2" in {s["name"] for s in submitted["stages"]}
    assert submitted["kfp_run_id"] in submitted["mlflow_url"]
    remote = os2e.load(submitted["run_id"]).predict(photos / "test")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("OS2E_HOME", str(tmp_path))
    local = run_components(photos, small)
    assert submitted["metrics"] == pytest.approx(local.summary.metrics, abs=1e-3)
    for there, here in zip(remote, os2e.load(local.bundle).predict(photos / "test"), strict=True):
        assert there["scores"] == pytest.approx(here["scores"], abs=1e-3)


def test_each_component_shows_its_metrics_and_links_to_mlflow(submitted, cluster, services):
    (root,) = (cluster.folder / "kfp").glob("os2e-2*")
    link = f"{services.environment['MLFLOW_TRACKING_URI']}/#/experiments/"
    shown = {}
    for folder in (summary.parent for summary in root.rglob("summary")):
        name, page = folder.name, (folder / "summary").read_text()
        output = json.loads((folder / "executor_output.json").read_bytes())
        shown[name] = output["artifacts"]["metrics"]["artifacts"][0]["metadata"]
        assert shown[name]["jobs_computed"] > 0
        assert f"{link}{connect().runs_experiment}/runs/{submitted['run_id']})" in page
    assert shown.keys() == PHOTOS.components.keys()
    assert shown["evaluate"].items() >= submitted["metrics"].items()
    assert shown["finetune"]["finetune/objects/knowledge/train_loss"] > 0
    assert "Mean accuracy" in (root / "evaluate" / "report").read_text()
    packaged = load_plan(submitted["run_id"]).job("package").run_id
    assert json.loads((root / "fuse" / "bundle").read_bytes())["stage_runs"] == {
        "package": packaged
    }


def test_only_pods_that_run_a_network_fetch_its_activations(submitted, cluster):
    filled = load_plan(submitted["run_id"]).job("features/train")
    shards = Input[References](run_id=filled.run_id).read().shards
    shard = shards["objects/activations/keep-224-1"][0]
    holders = list(cluster.folder.glob(f"pod-*/home/cache/*/{shard}.arrow"))
    assert 1 < len(holders) <= len(list(cluster.folder.glob("pod-*"))) / 2


def test_after_an_edit_only_the_new_photos_are_encoded(submitted, cluster, own_photos, small):
    assert submitted["items"] == {"encoded": 80, "reused": 0}
    (own_photos / "train" / "007" / "000.jpg").rename(own_photos / "train" / "regatta" / "a.jpg")
    write_photos(own_photos / "train" / "007", [f"new {n}.jpg" for n in range(10)])
    upload = ("--upload-to", f"s3://{cluster.bucket.name}/uploads")
    edited = cluster.send("submit", own_photos, "--config", small, *upload)
    assert edited["items"] == {"encoded": 10, "reused": 80}


def test_a_sweep_of_reruns_redoes_its_stage_once(submitted, cluster):
    sweep = ("--stage", "fuse", "--set", "package.keep_known=[0.5, 0.8, 0.7]")
    runs = cluster.send("rerun", submitted["run_id"], *sweep)["sweep"]
    redone = [{s["name"] for s in run["stages"] if not s["reused"]} for run in runs]
    later = {"package", "evaluate", "publish"}
    assert redone == [{"fuse", *later}, later, later]
    kept = [find_run(connect(), run["run_id"]).params["package.keep_known"] for run in runs]
    assert kept == ["0.5", "0.8", "0.7"]


def test_a_task_that_fails_under_ddp_names_its_cause_and_closes_the_run(submitted, cluster):
    diverging = ("--stage", "finetune", "--set", "streams.objects.learning_rate=1e30")
    cluster.send("rerun", submitted["run_id"], *diverging, "--gpus", "finetune=2", status=1)
    assert "os2e: training diverged" in (cluster.folder / "log").read_text()
    assert json.loads(command("runs", "--json").stdout)[0]["status"] == "FAILED"
    assert not any(connect().search(connect().stages_experiment, "status = 'SCHEDULED'"))


def test_an_archive_in_s3_is_labelled_into_parquet(submitted, cluster, services, photos):
    files = contents(photos / "test") | {Path("cut.jpg"): b"\xff\xd8\xff"}
    for path, content in files.items():
        cluster.bucket.put_object(Key=f"archive/{path}", Body=content)
    archive, output = (f"s3://{services.bucket}/{name}" for name in ("archive", "labels"))
    cluster.send("predict", submitted["run_id"], archive, "--output", output, "--shards", 2)

    written = {
        o.key: o.get()["Body"].read() for o in cluster.bucket.objects.filter(Prefix="labels/")
    }
    assert "labels/_SUCCESS" in written
    parts = [pq.read_table(io.BytesIO(body)) for key, body in written.items() if ".parquet" in key]
    found = {row["path"]: (row["closest"], row["error"]) for p in parts for row in p.to_pylist()}
    expected = os2e.load(submitted["run_id"]).predict(archive)
    assert found == {a["path"]: (a.get("closest"), a.get("error")) for a in expected}
    assert len(found) == len(files)


def test_uploaded_clips_give_the_detector_that_a_laptop_gives(cluster, tmp_path, monkeypatch):
    data, archive = tmp_path / "clips", tmp_path / "archive"
    for seed in range(8):
        event, step = (("slide", (2, 0)), ("background", (0, 2)))[seed % 2]
        write_film(data / event / f"{seed}.mp4", rolling(seed, step))
        write_film(archive / f"{seed}.mkv", rolling(10 + seed, step))
    upload = ("--upload-to", f"s3://{cluster.bucket.name}/uploads")
    sent = cluster.send(
        "submit", data, "--detect", "--test", archive, "--set", "streams=[]", *upload
    )
    remote = run_artifact(connect(), sent["run_id"], "rankings") / "slide.csv"
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "home"))
    local = run_detection(data, "streams=[]", test=str(archive)).folder / "rankings" / "slide.csv"
    there, here = map(pd.read_csv, (remote, local))
    assert sorted(there.path[:4]) == ["0.mkv", "2.mkv", "4.mkv", "6.mkv"]
    pd.testing.assert_frame_equal(there, here, atol=1e-4)


def test_no_secret_reaches_a_parameter_a_log_or_mlflow(submitted, cluster, services):
    store = connect()
    experiments = (store.runs_experiment, store.stages_experiment)
    runs = [run.to_dictionary() for each in experiments for run in store.search(each, "")]
    stored = [o.get()["Body"].read().decode("latin-1") for o in cluster.bucket.objects.all()]
    logs = [(cluster.folder / "log").read_text(), services.mlflow.log()]
    everything = "".join([repr(runs), repr(submitted), *cluster.api.requests, *logs, *stored])
    assert services.environment["MLFLOW_TRACKING_URI"] in everything
    assert [secret for secret in services.secrets if secret in everything] == []


def test_prune_frees_s3_and_leaves_the_kept_run_whole(submitted, cluster, tmp_path, monkeypatch):
    store = connect()
    store.client.set_tag(submitted["run_id"], "keep", "yes")
    shards = store.features.files()
    pruned = prune(store, stage_runs_of, keep=0, dry_run=False)
    assert store.client.get_run(submitted["run_id"]).data.tags["mlflow.user"] == user_name()
    jobs = load_plan(submitted["run_id"]).jobs
    assert set(pruned.stage_runs) >= {job.run_id for job in jobs if job.shard.total > 1}
    keys = " ".join(o.key for o in cluster.bucket.objects.all())
    assert [run_id for run_id in pruned.runs + pruned.stage_runs if run_id in keys] == []
    assert len(store.features.files()) < len(shards)
    assert all(is_reusable(store, job.run_id) for job in jobs if job.shard.total == 1)
    monkeypatch.setenv("OS2E_HOME", str(tmp_path))
    assert (find_bundle(submitted["run_id"]) / "bundle.json").is_file()
