import base64
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import requests
import torch
from fastapi.testclient import TestClient

import os2e
from os2e.backbones.views import crops
from os2e.errors import UserError
from os2e.inference.server import create_app
from os2e.media.decoding import decode
from os2e.tracking.models import register
from os2e.tracking.store import connect

from runs import OS2E, command, contents, run_components, started, wait_until
from samples import as_input, flat_png, picture
from servers import Server, free_port
from test_engine import plain_crops


@pytest.fixture(scope="module")
def files(photos):
    return sorted((photos / "test").glob("*/01[67].jpg"))


@pytest.fixture(scope="module")
def expected(trained, files):
    return os2e.load(trained.bundle).predict(files)


def assert_same(answers, expected):
    for answer, right in zip(answers, expected, strict=True):
        assert answer["event"] == right["event"]
        assert answer["scores"] == pytest.approx(right["scores"], abs=1e-5)


def test_the_bundle_is_json_and_safetensors_and_names_its_licences(trained):
    assert {file.suffix for file in trained.bundle.rglob("*.*")} == {".json", ".safetensors"}
    manifest = json.loads((trained.bundle / "bundle.json").read_bytes())
    assert manifest["format_version"] == 4
    assert [stream["licence"] for stream in manifest["streams"]] == ["mit", "not stated"]


def test_each_file_gets_one_result_or_one_error_in_order(trained, files, expected, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(files[0].read_bytes()[:2000])
    (tmp_path / "none").mkdir()
    paths = [files[0], tmp_path / "cut.jpg", tmp_path / "gone.jpg", tmp_path / "none", files[1]]
    answers = os2e.load(trained.plan.run_id[:10]).predict(paths)
    assert [answer["path"] for answer in answers] == list(map(str, paths))
    assert [set(answer) for answer in answers[1:4]] == [{"path", "error"}] * 3
    assert_same(answers[::4], expected[:2])


def test_one_files_bytes_are_one_file(trained, files, expected):
    recogniser, content = os2e.load(trained.bundle), files[0].read_bytes()
    for given in (content, bytearray(content), [memoryview(content)]):
        assert_same(recogniser.predict_bytes(given), expected[:1])
    assert_same(recogniser.predict(content), expected[:1])
    for path in (files[0], [str(files[0])]):
        with pytest.raises(TypeError, match=r"use predict$"):
            recogniser.predict_bytes(path)


def test_prediction_streams(trained, files):
    asked = []
    endless = (asked.append(number) or files[0] for number in range(10**9))
    assert "scores" in next(os2e.load(trained.bundle).predict_each(endless))
    assert len(asked) < 400


def test_none_of_these_follows_the_threshold_that_the_run_reports(photos, config):
    run = run_components(photos, config, "package.keep_known=0.5")
    recogniser = os2e.load(run.bundle)
    declined = np.mean([answer["event"] is None for answer in recogniser.predict(photos / "test")])
    assert 0.2 < declined == run.summary.metrics["declined_share"] < 0.8
    assert all(
        a["event"] == a["closest"] for a in recogniser.predict(photos / "test", always_answer=True)
    )


def test_an_answer_can_be_explained(trained, files):
    recogniser = os2e.load(trained.bundle)
    because = recogniser.predict(files[0], explain=True)[0]["because"]
    assert because["objects"][0].startswith("thing")
    assert set(because) == {"objects", "scenes"}


@torch.no_grad()
def test_predict_exact_equals_a_plain_loop_over_the_54_crops(photos, config, tmp_path):
    run = run_components(photos, config, "fusion.method=equal", "package.calibrate=false")
    recogniser = os2e.load(run.bundle, device="cpu")
    photo = picture(0, (600, 450))
    photo.save(tmp_path / "photo.png")
    each = []
    for crop in plain_crops(np.asarray(photo)):
        for stream in map(recogniser.ensemble.stream, ["objects", "scenes"]):
            activations = stream.engine.frozen[1:](as_input(crop[None]))
            fused = (stream.members.get(member) for member in recogniser.manifest.fusion.weights)
            each += [head(top(activations))[0] for top, head in filter(None, fused)]
    assert len(each) == 54 * 6
    scores = recogniser.predict(tmp_path / "photo.png", exact=True, always_answer=True)[0]["scores"]
    assert list(scores.values()) == pytest.approx(torch.stack(each).mean(0).tolist(), abs=1e-4)


def test_an_export_predicts_alone_and_its_onnx_graph_agrees(trained, files, expected, tmp_path):
    command("export", trained.plan.run_id, tmp_path / "out")
    alone = {
        "OS2E_HOME": tmp_path / "nothing",
        "HF_HOME": tmp_path / "nothing",
        "HF_HUB_OFFLINE": 1,
    }
    printed = command("predict", tmp_path / "out", *files, "--json", **alone).stdout
    assert_same(json.loads(printed), expected)
    assert not (tmp_path / "nothing").exists()

    manifest = os2e.load(tmp_path / "out").manifest
    views = [manifest.inference.views.all[place] for place in manifest.fusion.views]
    decoded = [decode(file.read_bytes(), 224) for file in files]
    batch = np.stack([np.concatenate([crops(photo, view) for view in views]) for photo in decoded])
    graph = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx")
    in_floats = os2e.load(tmp_path / "out")
    for name, stream in in_floats.ensemble._streams.items():
        in_floats.ensemble._streams[name] = stream._replace(engine=stream.engine.exactly())
    answers = in_floats.predict(files, always_answer=True)
    wanted = np.array([list(answer["scores"].values()) for answer in answers])
    assert graph.run(None, {"crops": batch})[0] == pytest.approx(wanted, abs=1e-4)
    assert graph.run(None, {"crops": batch[:1]})[0] == pytest.approx(wanted[:1], abs=1e-4)


def test_an_export_fills_the_current_folder_and_clears_up_after_a_killed_one(trained, tmp_path):
    (here := tmp_path / "here").mkdir()
    for folder in (tmp_path / "new", here):
        export = started("export", trained.bundle, folder)
        wait_until(lambda: list(tmp_path.rglob(".os2e-*/folder/bundle.json")), export)
        export.kill()
        export.communicate()
        assert not (folder / "bundle.json").exists()
        shell_is_in = here.stat().st_ino
        command("export", trained.bundle, "." if folder == here else folder, "--no-onnx", cwd=here)
        assert contents(folder) == contents(trained.bundle)
        assert here.stat().st_ino == shell_is_in
        assert list(tmp_path.rglob(".os2e-*")) == []


def test_a_damaged_or_newer_bundle_is_refused_with_its_cause(trained, tmp_path):
    bundle = shutil.copytree(trained.bundle, tmp_path / "bundle")
    for weights in bundle.glob("*/source.safetensors"):
        weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(UserError, match="damaged"):
        os2e.load(bundle)
    (bundle / "bundle.json").write_text('{"format_version": 6}')
    with pytest.raises(UserError, match="upgrade os2e"):
        os2e.load(bundle)


def test_the_registered_model_loads_by_uri(trained, files, expected):
    assert register(connect(), trained.plan.run_id, "events") == "models:/events/1"
    connect().client.set_registered_model_alias("events", "live", "1")
    for uri in ("models:/events/1", "models:/events/latest", "models:/events@live"):
        assert_same(os2e.load(uri).predict(files), expected)
    with pytest.raises(UserError, match="models:/events/9"):
        os2e.load("models:/events/9")


def test_mlflows_own_server_runs_the_model_from_the_code_that_it_carries(trained, files, expected):
    model, port = trained.folder / "model", free_port()
    assert all("==" in line for line in (model / "requirements.txt").read_text().split())
    where = "import mlflow; mlflow.pyfunc.load_model('.'); import os2e; print(os2e.__file__)"
    assert subprocess.check_output([sys.executable, "-Bc", where], text=True, cwd=model).startswith(
        str(model)
    )

    serve = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        model,
        "-p",
        port,
        "--env-manager",
        "local",
    ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with Server(serve, f"http://127.0.0.1:{port}/ping", PATH=path):
        bodies = [*(file.read_bytes() for file in files), bytes(files[0])]
        records = [{"photo": base64.b64encode(body).decode()} for body in bodies]
        reply = requests.post(
            f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records}
        )
    *rows, named_path = reply.json()["predictions"]
    assert_same([row | {"scores": json.loads(row["scores"])} for row in rows], expected)
    assert "not a readable" in named_path["error"]


def test_the_server_agrees_and_takes_only_bytes_up_to_its_limit(trained, files, expected):
    url = f"http://127.0.0.1:{(port := free_port())}"
    serve = [OS2E, "serve", trained.bundle, "--port", port, "--max-mb", 1]
    with Server(serve, f"{url}/health") as server:
        with socket.create_connection(("127.0.0.1", port)) as dropped:
            dropped.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 999\r\n\r\nhalf")

        def post(body, query=""):
            return requests.post(f"{url}/predict{query}", data=body)

        with ThreadPoolExecutor(8) as clients:
            replies = list(clients.map(post, [file.read_bytes() for file in files]))
        assert_same([reply.json() for reply in replies], expected)
        assert "because" in post(files[0].read_bytes(), "?explain=true").json()
        fast = os2e.load(trained.bundle).predict(files[0], fast=True)
        assert_same([post(files[0].read_bytes(), "?fast=true").json()], fast)
        assert post(bytes(files[0])).status_code == 422
        assert post(bytes(10**6 + 1)).status_code == 413
        assert post(iter([bytes(10**6), b"undeclared"])).status_code == 413
        assert requests.post(f"{url}/predict", files={"photo": b"x"}).status_code == 415
        assert "cannot listen" in command("serve", trained.bundle, "--port", port, status=2).stderr
        assert "Traceback" not in server.log()


def test_a_huge_photo_holds_up_no_ordinary_one(trained, files, expected, monkeypatch):
    recogniser, huge = os2e.load(trained.bundle), flat_png(8000)
    decoding, released = threading.Event(), threading.Event()

    def held_up(content, short_side):
        if content.getvalue() == huge:
            decoding.set()
            assert released.wait(60)
        return decode(content, short_side)

    monkeypatch.setattr("os2e.inference.photo_batches.decode", held_up)
    with (
        TestClient(create_app(recogniser, max_bytes=10**6)) as client,
        ThreadPoolExecutor() as pool,
    ):
        slow = pool.submit(client.post, "/predict", content=huge)
        assert decoding.wait(60)
        assert_same([client.post("/predict", content=files[0].read_bytes()).json()], expected[:1])
        assert not slow.done()
        released.set()
        assert slow.result().status_code == 200
