"""The detection pipeline, from files to rankings and predictions."""

import csv
import io
import json
import shutil
from itertools import chain
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient
from scipy.special import logit
from sklearn.metrics import average_precision_score

import os2e
from os2e.backbones.card import stored_words
from os2e.cli.compare import compared
from os2e.errors import UserError
from os2e.features.clips import ClipExtractor
from os2e.inference.server import create_app
from os2e.pipeline.presets import all_presets
from os2e.relevance.names import NameHead
from os2e.settings.detection import DetectionSettings
from os2e.settings.layers import flattened, resolve
from os2e.transfer.prompts import zero_shot_weights

from films import rolling, write_film
from runs import carried_out, command, contents, plan_rerun, run_detection
from samples import picture

SLIDE, DROP = '=slide <b>"x"', "drop 007"
STEPS = {SLIDE: (2, 0), DROP: (0, 2), "background": (0, 0), f"{SLIDE}/related": (2, 1)}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, seeds = tmp_path_factory.mktemp("clips") / "clips", iter(range(99))
    for split, count in (("train", 5), ("test", 2)):
        for label, step in STEPS.items():
            for number in range(count):
                write_film(folder / split / label / f"{number}.mp4", rolling(next(seeds), step, 28))
    (folder / "train" / DROP / "broken.mp4").write_bytes(b"no video")
    return folder


def one_stream(folders, source):
    streams = [{"name": "objects", "source": source.model_dump()}]
    (path := folders.mktemp("settings") / "s.yaml").write_text(json.dumps({"streams": streams}))
    return path


@pytest.fixture(scope="module")
def network(tmp_path_factory, classifier):
    return one_stream(tmp_path_factory, classifier[0])


@pytest.fixture(scope="module")
def reading(tmp_path_factory, clip):
    return one_stream(tmp_path_factory, clip[0])


@pytest.fixture(scope="module")
def detected(clips, network):
    return run_detection(clips, config=network)


def write_features(folder, seed=0):
    """Two features of 300 items, in different orders, and tables that label 200 and 100."""
    rng, kinds = np.random.default_rng(seed), np.arange(300) % 10
    strength = np.c_[np.select([kinds == 0, kinds == 1], [1, 0.5]), kinds == 2]
    for name in ("sight", "sound"):
        values = strength @ rng.random((2, 40)) + rng.random((300, 40)) * 1.5
        order = rng.permutation(300)
        np.savez(folder / f"{name}.npz", ids=order, features=values[order])
    labels = {0: "A,positive", 1: "A,near_miss", 2: "B,positive"}
    for name, ids in (("train", range(200)), ("test", range(200, 300))):
        rows = (f"{i},{labels.get(i % 10, 'NULL,NULL')}\n" for i in ids)
        (folder / f"{name}.csv").write_text("ClipID,EventID,INSTANCE_TYPE\n" + "".join(rows))
    return {"test": str(folder / "test.csv"), "features": [*map(str, sorted(folder.glob("*.npz")))]}


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_clips_are_ranked_and_the_broken_one_is_listed(detected):
    summary = detected.summary
    assert summary.metrics["map"] > 0.8 and summary.judged_on == "test"
    assert [each.path for each in summary.rejected] == [f"train/{DROP}/broken.mp4"]
    assert summary.events[SLIDE].shares["motion"] > 0.5
    levels = [row["level"] for row in table(detected.folder / "tables" / "related.csv")]
    assert levels == ["3", "2", "2", "2", "2"]
    page = (detected.folder / "report.html").read_text(encoding="utf-8")
    assert "=slide &lt;b&gt;" in page and '<b>"x"' not in page and "data:image/jpeg" in page
    assert table(detected.folder / "tables" / "events.csv")[0]["event"] == f"'{SLIDE}"


def test_every_way_to_predict_gives_the_rankings_scores(detected, clips, tmp_path):
    ranked = {
        r["path"]: float(r["score"]) for r in table(detected.folder / "rankings" / "drop-007.csv")
    }
    detector = os2e.load(shutil.copytree(detected.bundle, tmp_path / "bundle"))
    answers = detector.predict(clips / "test")
    found = {str(Path(a["path"]).relative_to(clips)): a["scores"][DROP] for a in answers}
    assert found == pytest.approx(ranked, abs=1e-4)

    content, expected = (
        Path(answers[0]["path"]).read_bytes(),
        pytest.approx(answers[0]["scores"], abs=1e-4),
    )
    assert detector.cost(content) == pytest.approx(28 * 96 * 120 / 15e6)
    client = TestClient(create_app(detector, max_bytes=10**6))
    assert client.post("/predict", content=content).json()["scores"] == expected
    assert client.post("/predict?fast=true", content=content).status_code == 400
    assert client.post("/predict", content=content[:500]).status_code == 422
    model = mlflow.pyfunc.load_model(str(detected.folder / "model"))
    assert json.loads(model.predict(pd.DataFrame({"photo": [content]}))["scores"][0]) == expected

    command("predict", detected.bundle, clips / "test", "--output", tmp_path / "labels")
    rows = pq.read_table(tmp_path / "labels").to_pylist()
    assert [(r["closest"], len(r["moments"])) for r in rows] == [
        (a["closest"], len(a["moments"])) for a in answers
    ]


def test_the_best_moment_is_where_the_event_happens(detected, tmp_path):
    path = write_film(tmp_path / "late.webm", rolling(99, (0, 2), 112, still=84))
    (answer,) = os2e.load(detected.bundle).predict(path)
    best = answer["moments"][DROP][0]
    assert (best["start"], best["end"]) == pytest.approx((4.2, 5.6), abs=0.1)


def untrimmed(path, seed, seconds, at=None, step=(0, 1)):
    """Shots of 4 s, light and dark in turn. Nothing moves but in the one that starts `at`."""
    shots = (
        (frame // (1 + start // 4 % 2) for frame in rolling(seed + start, moves, 40))
        for start, moves in ((s, step if s == at else (0, 0)) for s in range(0, seconds, 4))
    )
    return write_film(
        path, chain.from_iterable(shots), rate=10, encoder={"g": "250", "preset": "veryfast"}
    )


@pytest.mark.parametrize("trained_on_seconds", [4, 24])
def test_a_short_event_is_found_in_a_long_video_and_length_alone_adds_nothing(
    trained_on_seconds, tmp_path
):
    data, archive = tmp_path / "data", tmp_path / "archive"
    for seed in range(24):
        label, step = (DROP, (0, 1)) if seed < 12 else ("background", (seed % 2, 0))
        at = 4 * seed % trained_on_seconds
        untrimmed(data / label / f"{seed}.mp4", 25 * seed, trained_on_seconds, at, step)
    untrimmed(archive / "=with <it>.mp4", 1000, 120, at=60)
    untrimmed(archive / "another event.mp4", 2000, 120, 60, (1, 0))
    for seconds in (4, 120):
        untrimmed(archive / f"without-{seconds}.mp4", 3000, seconds)
    run = run_detection(data, "streams=[]", test=str(archive))
    assert run.summary.metrics["val_map"] == 1
    best, *others = table(run.folder / "rankings" / "drop-007.csv")
    assert (best["path"], best["detected"]) == ("'=with <it>.mp4", "1")
    assert 60 <= float(best["start"]) <= 62 and float(best["end"]) == 64
    scores = {row["path"]: float(row["score"]) for row in others if row["detected"] == "0"}
    assert len(scores) == 3 and scores["without-120.mp4"] < scores["without-4.mp4"] + 0.05

    (found,) = (row for row in table(run.folder / "moments.csv") if row["detected"] == "1")
    assert (found["start"], found["chapters"]) == (best["start"], "chapters/with-it.vtt")
    assert ".000 --> 00:01:04.000\n" in (run.folder / found["chapters"]).read_text()
    assert ".0 to 01:04.0<br>" in (run.folder / "report.html").read_text(encoding="utf-8")
    if trained_on_seconds == 4:
        command("predict", run.bundle, archive, "--moments", tmp_path / "out")
        assert contents(tmp_path / "out" / "chapters") == contents(run.folder / "chapters")


def test_what_resembles_no_training_item_is_not_detected(clips, network, tmp_path):
    """With no background and no motion in them, these would otherwise go to the still event."""
    for label, name in (("background", "still"), (DROP, "drop")):
        shutil.copytree(clips / "train" / label, tmp_path / "train" / name)
    detector = os2e.load(run_detection(tmp_path / "train", config=network).bundle)
    black = write_film(tmp_path / "black.mp4", [np.zeros((96, 120, 3), dtype=np.uint8)] * 28)
    still, *unlike = detector.predict([clips / "test" / "background" / "0.mp4", black, picture(0)])
    assert still["detected"] == ["still"]
    assert [max(answer["scores"].values()) < 0.2 for answer in unlike] == [True, True]


def test_a_description_alone_ranks_an_archive_by_the_text_tower(photos, reading, clip, tmp_path):
    archive, words = photos / "test", "boats on a lake"
    options = "--config", reading, "--set", f"descriptions.sailing={words}", "-o", tmp_path / "out"
    told = command("detect", "--test", archive, *options)
    assert "description alone" in told.stdout + told.stderr and "nothing is measured" in told.stdout
    rows = table(tmp_path / "out" / "rankings" / "sailing.csv")
    assert len(rows) == 16 and len({row["score"] for row in rows}) == 16

    detector = os2e.load("latest")
    sources = {"objects": detector.folder / "objects"}
    files = [(str(archive / row["path"].removeprefix("'")), None) for row in rows]
    found = ClipExtractor(detector.manifest.clips, sources, {}, "cpu").describe(files, sources)
    head = NameHead(
        zero_shot_weights(clip[0], ["x"], {"x": words}), stored_words(sources["objects"])
    )
    expected = head.scores(np.concatenate([each["objects"] for each in found]))[:, 0]
    assert np.corrcoef(expected, logit([float(row["score"]) for row in rows]))[0, 1] > 0.999


def test_a_described_event_joins_the_trained_ones_and_a_description_recomputes_no_feature(
    photos, reading, network
):
    first = run_detection(photos, config=reading)
    assert list(first.summary.events["regatta"].shares) == ["objects", "event names"]
    described = "descriptions.Regatta=boats racing", "descriptions.wedding=a bride and a groom"
    run = run_detection(photos, *described, config=reading)
    assert run.summary.events.keys() == {*first.summary.events, "wedding"}
    assert run.summary.events["wedding"].shares["event names"] == 1
    assert run.redone_stages.isdisjoint({"features", "kernels"}) and "names" in run.redone_stages
    best = table(run.folder / "rankings" / "wedding.csv")[0]
    (answer,) = os2e.load(run.bundle).predict(photos / best["path"])
    assert answer["scores"]["wedding"] == pytest.approx(float(best["score"]), rel=1e-2)
    with pytest.raises(UserError, match=r'"regata" has no positive.*text tower.*"regatta"'):
        run_detection(photos, "descriptions.regata=boats", config=network)


def test_inspect_counts_clips_and_finds_the_broken_and_the_leaked(clips, tmp_path):
    folder = shutil.copytree(clips, tmp_path / "clips")
    write_film(folder / "test" / DROP / "copy.webm", rolling(5, (0, 2), 28))
    found = json.loads(command("inspect", folder, "--json").stdout)
    assert found["counts"]["train"] == dict.fromkeys(STEPS, 5)
    assert [each["path"] for each in found["rejected"]] == [f"train/{DROP}/broken.mp4"]
    assert [[copy["path"] for copy in leak] for leak in found["leaks"]] == [
        [f"train/{DROP}/0.mp4", f"test/{DROP}/copy.webm"]
    ]
    assert set(found["seconds"].values()) == {1.4}
    shutil.rmtree(folder / "train" / SLIDE)
    shutil.rmtree(folder / "train" / "background")
    assert "no negatives" in command("inspect", folder, status=2).stderr


def test_shards_give_the_same_detector(detected, clips, network, tmp_path, own_home):
    twice = shutil.copytree(clips, tmp_path / "clips")
    for seed in range(100, 126):
        write_film(twice / "test" / "background" / f"{seed}.mp4", rolling(seed, (0, 0), 8))
    run = run_detection(twice, config=network, shards=2)
    assert "features/test/shard-2-of-2" in run.redone
    assert contents(run.bundle) == contents(detected.bundle)
    scores = [
        {r["path"]: r["score"] for r in table(each.folder / "rankings" / "drop-007.csv")}
        for each in (run, detected)
    ]
    assert all(
        float(scores[0][p]) == pytest.approx(float(s), abs=1e-4) for p, s in scores[1].items()
    )


def test_the_paper_preset_needs_no_network_and_its_bundle_predicts(clips):
    run = run_detection(clips, "clips.words=8", preset="paper")
    assert "source" not in run.redone_stages
    assert list(run.summary.events[DROP].shares) == ["trajectories", "mosift", "colour-sift"]
    assert run.summary.methods["ours/trajectories"]["map"] > 0.8
    best = table(run.folder / "rankings" / "drop-007.csv")[0]
    (answer,) = os2e.load(run.bundle).predict(clips / best["path"])
    assert answer["scores"][DROP] == pytest.approx(float(best["score"]), abs=1e-3)


def test_photos_need_no_motion_and_a_copy_filed_as_a_near_miss_is_one_item(own_photos, network):
    shutil.copytree(own_photos / "train" / "007", own_photos / "train" / "regatta" / "related")
    summary = run_detection(own_photos, config=network).summary
    assert list(summary.events["regatta"].shares) == ["objects"]
    assert (summary.items["train"], summary.events["regatta"].related) == (64, 16)
    assert summary.metrics["map"] > 0.7


def test_the_command_joins_own_features_and_its_nist_files_score_alike(tmp_path):
    given = write_features(tmp_path)
    options = ["--test", given["test"], *(w for f in given["features"] for w in ("--features", f))]
    done = command("detect", tmp_path / "train.csv", *options, "-o", tmp_path / "out", "--json")
    run = json.loads(done.stdout)
    assert run["metrics"]["map"] > 0.9 and not all(stage["reused"] for stage in run["stages"])
    kinds = ("ref", "index", "detections", "thresholds")
    files = (w for kind in kinds for w in (f"--{kind}", tmp_path / "out" / "nist" / f"{kind}.csv"))
    for event, measures in json.loads(command("score", *files, "--json").stdout).items():
        assert measures.items() <= run["events"][event].items()

    detector = os2e.load(run["run_id"])
    scores = {a["path"]: a["scores"]["A"] for a in detector.predict(given["features"][::-1])}
    ap = average_precision_score(
        np.arange(100) % 10 == 0, [scores[str(i)] for i in range(200, 300)]
    )
    assert ap == pytest.approx(run["events"]["A"]["ap"])
    stored = {Path(file).stem: np.load(file) for file in given["features"]}
    np.savez(one := io.BytesIO(), **{n: z["features"][z["ids"] == 7][0] for n, z in stored.items()})
    good, bad = detector.predict_bytes([one.getvalue(), b"x"])
    assert good["scores"]["A"] == pytest.approx(scores["7"], abs=1e-5) and "error" in bad
    with pytest.raises(UserError, match=r"sight\.npz, sound\.npz"):
        detector.predict("clip.mp4")


def test_only_what_a_change_touches_is_redone_and_test_labels_decide_nothing(tmp_path):
    given, train = write_features(tmp_path, seed=1), tmp_path / "train.csv"
    first = run_detection(train, **given)
    (tmp_path / "test.csv").write_text("id\n" + "".join(f"{i}\n" for i in range(200, 300)))
    unlabelled = run_detection(train, **given)
    assert unlabelled.redone == {"ingest/test", "evaluate"}
    assert unlabelled.summary.metrics["map"] == first.summary.metrics["val_map"]
    assert len(table(unlabelled.folder / "rankings" / "A.csv")) == 100
    assert not (unlabelled.folder / "nist" / "ref.csv").exists()

    train.write_text(train.read_text().replace("\n1,A,near_miss", "\n1,A,not_sure"))
    assert "features" not in run_detection(train, **given).redone_stages
    write_features(tmp_path, seed=2)
    assert "features" in run_detection(train, **given).redone_stages

    for file in (train, *given["features"]):
        Path(file).unlink()
    again = carried_out(plan_rerun(first, "learn", "learner.softness=30"))
    assert again.redone_stages == {"learn", "package", "evaluate", "publish"}
    (difference,) = compared([first.plan.run_id, again.plan.run_id])["differences"]
    change = again.summary.metrics["map"] - first.summary.metrics["map"]
    assert difference["same_test_set"]
    assert difference["changes"]["map"]["value"] == pytest.approx(change)


def test_feature_files_in_another_order_keep_their_own_names(tmp_path):
    given = write_features(tmp_path, seed=4)
    first = run_detection(tmp_path / "train.csv", **given).summary
    given["features"].reverse()
    second = run_detection(tmp_path / "train.csv", **given).summary
    assert second.events["A"].shares == pytest.approx(first.events["A"].shares, abs=1e-3)


def test_prediction_joins_ids_as_training_does(tmp_path):
    given = write_features(tmp_path, seed=5)
    sight = dict(np.load(given["features"][0]))
    np.savez(given["features"][0], **sight | {"ids": [f"HVC{i:03}" for i in sight["ids"]]})
    run = run_detection(tmp_path / "train.csv", **given)
    ranked = {int(r["path"]): float(r["score"]) for r in table(run.folder / "rankings" / "A.csv")}
    for files in (given["features"], given["features"][::-1]):
        answers = os2e.load(run.bundle).predict(files)
        scores = {int(a["path"].removeprefix("HVC")): a["scores"]["A"] for a in answers}
        assert len(answers) == 300
        assert {item: scores[item] for item in ranked} == pytest.approx(ranked, abs=1e-9)

    told = command("predict", "latest", *files, "--json").stderr
    assert f'latest is the detector of run {run.plan.run_id[:8]}, "train.csv quick' in told


def test_the_linear_path_ships(tmp_path):
    given = write_features(tmp_path, seed=3)
    limits = ("kernel.max_exact_items=100", "kernel.components=60")
    run = run_detection(tmp_path / "train.csv", *limits, **given)
    assert run.summary.metrics["map"] > 0.9
    assert {len(e.basis) for e in os2e.load(run.bundle).bundle.expansions.values()} == {60}


def test_an_event_with_no_negatives_is_refused_before_any_work(tmp_path):
    write_film(tmp_path / "parade" / "a.mp4", rolling(0, (1, 0)))
    with pytest.raises(UserError, match='named "background"'):
        run_detection(tmp_path)


@pytest.mark.parametrize("preset", all_presets(DetectionSettings))
def test_each_preset_loads_and_its_settings_are_in_the_manual(preset):
    manual = (Path(__file__).parents[2] / "docs" / "detection-settings.md").read_text()
    settings = resolve(DetectionSettings, all_presets(DetectionSettings)[preset])
    keys = [key for key, _ in flattened(settings.model_dump(mode="json", exclude={"streams"}))]
    assert [key for key in keys if f"`{key}`" not in manual] == []
