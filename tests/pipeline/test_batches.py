"""Several runs in one pass through the DAG, tasks that take several branches, and their pages."""

import re
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from os2e.cli.bars import Bars
from os2e.cli.run import run_here
from os2e.errors import UserError
from os2e.pipeline import dags
from os2e.pipeline.requests import detection_requests, run_requests, sweep_parameter
from os2e.planning.jobs import load_plan
from os2e.tracking.runs import failure, read_run
from os2e.tracking.store import connect

from runs import carry_out, contents, open_runs, planned_batch, run_components, run_of


def test_a_sweeps_later_values_share_tasks_and_outlive_one_that_diverges(photos, small, own_home):
    rates = "streams.objects.learning_rate=[1e-4, 2e-4, 1e30, 3e-4]"
    first, *others = run_requests(str(photos), "quick", small, [rates])
    carry_out(planned_batch(first))
    batch = planned_batch(first, sweep_parameter(first, others), max_tasks=2)
    assert batch.items("responses") == []
    assert batch.items("finetune") == [
        "1: finetune/objects/knowledge and 1 more",
        "2: finetune/objects/knowledge",
    ]
    with pytest.raises(UserError, match=r"1 of the sweep's runs failed.*diverged"):
        carry_out(batch)
    statuses = [connect().status(run_id) for run_id in batch.run_ids]
    assert statuses == ["FINISHED", "FAILED", "FINISHED"]
    assert "diverged" in failure(connect(), batch.run_ids[1])
    assert open_runs() == set()
    alone = run_components(photos, small, "streams.objects.learning_rate=3e-4")
    assert alone.redone == set()
    assert contents(alone.bundle) == contents(run_of(batch.run_ids[2]).bundle)


def test_a_value_that_cannot_be_planned_leaves_no_run_open(photos, small, own_home):
    first, *others = run_requests(str(photos), "quick", small, ["background=[007, regatta, nope]"])
    with pytest.raises(UserError, match="nope"):
        planned_batch(first, sweep_parameter(first, others))
    assert open_runs() == set()


def test_a_value_with_data_of_its_own_is_planned_on_that(photos, own_photos, small, own_home):
    (first,) = run_requests(str(photos), "quick", small, [])
    sweep = sweep_parameter(first, [first, first._replace(data=str(own_photos))])
    planned = [load_plan(run_id).data for run_id in planned_batch(first, sweep).run_ids]
    assert planned == [str(photos), str(own_photos)]


def drawn_events(count, tmp_path):
    events = [f"event {n}" for n in range(count)] + ["background"]
    labels = np.repeat(events, 6)
    ids, rng = [f"clip{n}" for n in range(len(labels))], np.random.default_rng(0)
    pd.DataFrame({"path": ids, "label": labels}).to_csv(table := tmp_path / "l.csv", index=False)
    values = rng.random((len(ids), len(events))) + 3 * (labels[:, None] == events)
    np.savez(file := tmp_path / "own.npz", ids=ids, features=values)
    return detection_requests(str(table), "quick", None, [], str(table), [str(file)])


def test_a_stages_bar_only_advances_though_its_jobs_are_dealt(tmp_path, own_home, monkeypatch):
    shown = []

    def working(bars, stage, index=0, count=1, detail=""):
        shown.extend([(index, detail)] * (stage == "learn"))
        return nullcontext()

    monkeypatch.setattr(Bars, "working", working)
    monkeypatch.setattr(dags, "MIN_TASKS", 2)
    run_here(drawn_events(3, tmp_path), None, as_json=True)
    assert shown == [(0, "event-0"), (1, "event-2"), (2, "event-1")]


def test_more_events_than_tasks_are_each_learnt_once(tmp_path, own_home):
    batch = planned_batch(*drawn_events(5, tmp_path), max_tasks=2)
    assert batch.items("learn") == ["1: learn/event-0 and 2 more", "2: learn/event-1 and 1 more"]
    shown = carry_out(batch)
    assert [shown[item]["metrics"]["jobs_computed"] for item in batch.items("learn")] == [6, 4]
    assert shown["evaluate"]["metrics"]["map"] == 1


def test_a_tasks_page_links_its_jobs_and_their_inputs_and_shows_text_as_text(
    own_photos, small, own_home, monkeypatch
):
    monkeypatch.setenv("OS2E_MLFLOW_UI", "https://mlflow.example.com")
    folder = own_photos.rename(own_photos.with_name("<img src=x> [a](b) *c* | `d`"))
    batch = planned_batch(*run_requests(str(folder), "quick", small, []))
    shown, plan, store = carry_out(batch), load_plan(*batch.run_ids), connect()
    task = shown["1: finetune/objects/knowledge"]
    page = MarkdownIt("gfm-like", {"linkify": False}).render(task["page"])
    assert "&lt;img src=x&gt; [a](b) *c* | `d`" in page and page.count("<tr>") == 2
    links = dict(re.findall(r'href="https://mlflow.example.com/#/experiments/(.*?)">(.*?)<', page))
    job = plan.job("finetune/objects/knowledge")
    for name in (job.name, "soft-codes/objects", "features/train"):
        assert links[f"{store.stages_experiment}/runs/{plan.job(name).run_id}"] == name
    assert f"{store.runs_experiment}/runs/{plan.run_id}" in links
    assert "history.json" in page
    logged = read_run(store, job.run_id).metrics
    assert task["metrics"][f"{job.name}/val_loss"] == logged["val_loss"] > 0
    assert shown["select"]["metrics"]["ingest/test/test_photos"] == 16
    again = carry_out(planned_batch(*run_requests(str(folder), "quick", small, [])))
    assert again["select"]["metrics"]["jobs_computed"] == 0 and "reused" in again["select"]["page"]
