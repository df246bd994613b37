"""Against real servers on loopback: MLflow's, and SeaweedFS for S3."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile

import boto3
import pytest
import yaml
from kfp import compiler, components, local

import os2e
from os2e.pipeline.photos import STAGES, photo_pipeline
from os2e.tracking.models import find_bundle

from runs import command, contents, free_port, only_plan, run_components, server


@pytest.mark.filterwarnings("ignore::Warning:kfp")
def test_the_compiled_dag_runs_with_a_process_a_task_and_mlflow_carrying_the_artifacts(
    photos, classifier, tmp_path, monkeypatch
):
    url = f"http://127.0.0.1:{(port := free_port())}"
    start = [sys.executable, "-m", "mlflow", "server", "--port", port, "--workers", 1]
    start += [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/db",
        "--artifacts-destination",
        tmp_path / "store",
    ]
    settings = {
        "streams": [{"name": "objects", "source": classifier[0].model_dump()}],
        "regimes": ["knowledge"],
        "training": {"steps": 2},
    }
    (tmp_path / "settings.yaml").write_text(json.dumps(settings))
    compiler.Compiler().compile(photo_pipeline(), str(tmp_path / "pipeline.yaml"))

    with server(start, f"{url}/health", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        # Each task gets an empty home of its own, as it would in a pod.
        monkeypatch.setattr(
            "kfp.local.subprocess_task_handler.subprocess.Popen", _in_new_homes(tmp_path / "pods")
        )
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path / "kfp"))
        pipeline = components.load_component_from_file(str(tmp_path / "pipeline.yaml"))
        run_id = pipeline(data=str(photos), settings=json.dumps(settings)).output

        monkeypatch.setenv("OS2E_HOME", str(tmp_path / "laptop"))
        assert len(os2e.load(run_id).predict(photos / "test")) == 16
        assert contents(find_bundle(run_id)) == contents(
            next((tmp_path / "store").glob(f"*/{run_id}/*/model/data/bundle"))
        )
        assert only_plan(photos, tmp_path / "settings.yaml").redone == set()
        next((tmp_path / "store").rglob("codes.npy")).unlink()
        assert "soft-codes" in only_plan(photos, tmp_path / "settings.yaml").redone_stages


def _in_new_homes(root):
    popen = subprocess.Popen

    def start(arguments, **options):
        root.mkdir(exist_ok=True)
        return popen(
            arguments, **options | {"env": {**os.environ, "OS2E_HOME": tempfile.mkdtemp(dir=root)}}
        )

    return start


def test_kfps_cache_is_off_and_nothing_is_installed_at_run_time(tmp_path):
    compiler.Compiler().compile(photo_pipeline(parallelism=4), str(tmp_path / "pipeline.yaml"))
    text = (tmp_path / "pipeline.yaml").read_text()
    tasks = yaml.safe_load(text)["root"]["dag"]["tasks"].values()
    loops = [task["iteratorPolicy"] for task in tasks if "parameterIterator" in task]
    assert loops == [{"parallelismLimit": 4}] * len(STAGES)
    assert "enableCache: true" not in text
    assert "pip install" not in text


def test_an_mlflow_server_that_is_not_there_is_named():
    done = command("runs", status=2, MLFLOW_TRACKING_URI=f"http://127.0.0.1:{free_port()}")
    assert "check MLFLOW_TRACKING_URI" in done.stderr


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH, as an S3 server")
    key = {"accessKey": "test", "secretKey": "test-secret"}
    identity = {"name": "test", "credentials": [key], "actions": ["Admin", "Read", "List", "Write"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (tmp_path / "weed").mkdir()
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    url = f"http://127.0.0.1:{ports['s3.port']}"
    start = [
        "weed",
        "server",
        f"-dir={tmp_path}/weed",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
    ]
    start += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
    start += [
        "-s3.port.iceberg=0",
        f"-s3.config={tmp_path}/s3.json",
        *(f"-{k}={v}" for k, v in ports.items()),
    ]
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["accessKey"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["secretKey"])
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    with server(start, url):
        yield boto3.Session().resource("s3").create_bucket(Bucket="archive")


def test_photos_in_s3_give_what_they_give_on_disk(bucket, trained, photos, config):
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
    bucket.put_object(Key="my events/test/007/016.jpg", Body=files["test/007/017.jpg"])
    assert "ingest/test" in only_plan("s3://archive/my events", config).redone

    found = json.loads(command("inspect", "s3://archive/labels.csv", "--json").stdout)
    assert [sum(counts.values()) for counts in found["counts"].values()] == [52, 12, 16]
    recogniser = os2e.load(trained.bundle)
    remote = recogniser.predict("s3://archive/my events/test/regatta")
    assert [a["scores"] for a in remote] == [
        a["scores"] for a in recogniser.predict(photos / "test/regatta")
    ]
    wrong_key = command(
        "inspect", "s3://archive/my events", status=2, AWS_SECRET_ACCESS_KEY="wrong"
    )
    assert "AWS_SECRET_ACCESS_KEY" in wrong_key.stderr
