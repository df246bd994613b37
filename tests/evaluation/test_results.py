import csv
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score

import os2e
from os2e.errors import UserError
from os2e.tracking.store import connect

from conftest import EVENTS
from runs import only_plan, run_components


def table(run, name):
    with (run.folder / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.links = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link", "iframe")
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_the_reported_metrics_are_those_of_predict(trained, photos):
    answers = os2e.load(trained.bundle).predict(photos / "test")
    events = sorted(EVENTS.values())
    labels = np.array([events.index(answer["path"].split("/")[-2]) for answer in answers])
    scores = np.array([[answer["scores"][event] for event in events] for answer in answers])
    stored = [[float(p) for p in list(row.values())[2:]] for row in table(trained, "predictions")]
    assert scores == pytest.approx(np.array(stored), abs=5e-3)

    metrics = trained.summary.metrics
    assert metrics["mean_accuracy"] == balanced_accuracy_score(labels, scores.argmax(axis=1)) > 0.7
    assert metrics["map"] == pytest.approx(average_precision_score(np.eye(4)[labels], scores))
    assert metrics["declined_share"] == np.mean([answer["event"] is None for answer in answers])


def test_the_papers_tables_cover_every_stream_view_and_regime(trained):
    assert [row["network"] for row in table(trained, "responses")] == [
        "objects",
        "scenes",
        "combined",
    ]
    assert {row["ratio"] for row in table(trained, "views")} == {"keep", "square", "all"}
    regimes = {(row["method"], row["network"]): row for row in table(trained, "regimes")}
    for method in (
        "initialization",
        "knowledge",
        "data",
        "knowledge + data",
        "all regimes",
        "probe",
    ):
        for network in ("objects", "scenes", "equal fusion", "fitted fusion"):
            assert 0 <= float(regimes[method, network]["map"]) <= 1
    assert float(regimes["data", "scenes"]["map"]) == pytest.approx(
        trained.summary.members["scenes/data"].map
    )


def test_the_mlflow_run_holds_settings_metrics_curves_report_and_model(trained):
    client, run_id = connect().client, trained.plan.run_id
    run = client.get_run(run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params["streams.objects.alpha"] == "0.125"
    assert run.data.metrics["map"] == trained.summary.metrics["map"]
    assert [m.step for m in client.get_metric_history(run_id, "auxiliary_loss/scenes/data")] == [
        1,
        2,
        3,
        4,
    ]
    assert {"report.html", "model", "settings.yaml"} <= {
        a.path for a in client.list_artifacts(run_id)
    }
    for job in trained.plan.jobs:
        assert job.run_id in run.data.tags["mlflow.note.content"]
        assert client.get_run(job.run_id).info.experiment_id != run.info.experiment_id


def test_users_text_stays_text_in_the_report_and_the_tables(trained):
    page = Page((trained.folder / "report.html").read_text(encoding="utf-8"))
    assert set(EVENTS.values()) <= set(page.text)
    assert all(link.startswith(("data:image/jpeg", "#")) for link in page.links)
    assert f"'{EVENTS['birthday party']}" in [row["event"] for row in table(trained, "events")]


def test_faults_in_the_data_reach_the_result(trained, own_photos, config):
    shutil.copy(own_photos / "train/007/000.jpg", own_photos / "test/regatta/misfiled.jpg")
    (own_photos / "test/007/cut.jpg").write_bytes(b"\xff\xd8\xff")
    run = run_components(own_photos, config)
    metrics, clean = run.summary.metrics, trained.summary.metrics
    assert (metrics["rejected_photos"], metrics["leaked_photos"]) == (1, clean["leaked_photos"] + 1)
    assert metrics["mean_accuracy"] < metrics["mean_accuracy_without_leaks"]
    assert metrics["mean_accuracy_without_leaks"] == clean["mean_accuracy_without_leaks"]
    text = "".join(Page((run.folder / "report.html").read_text(encoding="utf-8")).text)
    assert "test/007/cut.jpg" in text
    assert (
        "test/regatta/misfiled.jpg"
        in text.partition("Confident mistakes")[2].partition("second look")[0]
    )


def test_a_background_class_stays_out_of_map_and_means_none(photos, config):
    run = run_components(photos, config, "background=007")
    assert [row["event"] for row in table(run, "events") if not row["average_precision"]] == ["007"]
    answers = os2e.load(run.bundle).predict(photos / "train" / "007")
    assert {answer["event"] for answer in answers if answer["closest"] == "007"} == {None}


def test_the_papers_recipe_and_a_third_stream_on_unsplit_folders(photos, config, clip, tmp_path):
    settings = json.loads(config.read_text())
    people = {"name": "people", "source": {**clip[0].model_dump(), "classes": "people"}}
    streams = [
        settings["streams"][0] | {"trained_blocks": "all"},
        {"name": "scenes"} | settings["streams"][1],
        people,
    ]
    (tmp_path / "three.yaml").write_text(json.dumps(settings | {"streams": streams}))
    run = run_components(
        photos / "train",
        tmp_path / "three.yaml",
        "training={head: fresh, crops: random, optimizer: sgd, schedule: step, dropout: 0.7}",
        "training.batch_size=4",
        "response_views={ratios: [square], sizes_px: [256], grid: 2}",
        "regimes=[knowledge, data]",
        "split.val=0",
        "fusion.method=equal",
    )
    assert set(run.summary.weights) == {
        "objects/knowledge", "objects/data", "scenes/knowledge", "scenes/data", "people/knowledge"
    }  # fmt: skip
    assert run.summary.photos == {"train": 52, "val": 0, "test": 12}
    assert "left out for people" in run.plan.notes[0]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("background=regata", 'did you mean "regatta"'),
        ("descriptions.regata=boats", 'did you mean "regatta"'),
        ("split.val=0", "fitted fusion needs validation photos"),
        ("streams.scenes.auxiliary=/no/such/folder", "no such file or folder"),
    ],
)
def test_a_request_that_cannot_succeed_is_refused_before_any_work(
    photos, config, assignment, message
):
    with pytest.raises(UserError, match=message):
        only_plan(photos, config, assignment)
