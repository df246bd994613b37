"""More processes and more tasks give what one gives."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

import os2e
from os2e.errors import UserError
from os2e.features.store import FeatureStore
from os2e.inference.archive import Archive, Request
from os2e.planning.shards import Shard

from runs import carried_out, command, contents, only_plan, plan_rerun, run_components


def test_two_gloo_ranks_train_the_network_that_one_process_does(photos, config, monkeypatch):
    # An odd batch, so that the ranks' shares differ, and each takes several passes.
    training = "training={head: fresh, optimizer: sgd, steps: 6, batch_size: 11, refit: false}"
    rate, branch = "streams.objects.learning_rate=0.01", "finetune/objects/data"
    one = run_components(photos, config, training, rate, "regimes=[data]")
    monkeypatch.setenv("OS2E_RANKS", "2")
    monkeypatch.setenv("OS2E_CROPS_PER_PASS", "4")
    two = carried_out(plan_rerun(one, branch))
    alone, shared = (load_file(r.output(branch) / "held-out/data.safetensors") for r in (one, two))
    assert np.abs(alone["head.bias"]).max() > 1e-3  # from zero
    for name, weights in alone.items():
        np.testing.assert_allclose(shared[name], weights, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("total", [1, 2, 3, 7])
@pytest.mark.parametrize("photos", [0, 1, 32, 33, 500])
def test_shards_cover_every_photo_once_in_order(photos, total):
    rows = np.arange(photos) * 2
    assert [row for k in range(total) for row in Shard(k, total).of(rows)] == list(rows)


def test_shards_give_the_bytes_that_one_task_gives(photos, small, tmp_path, monkeypatch):
    whole = run_components(photos, small, "split.val=0.6")
    compared = ("responses/objects/train", "infer/objects/knowledge/val")
    outputs = [contents(whole.output(job)) for job in compared]
    monkeypatch.setenv("OS2E_HOME", str(tmp_path))
    sharded = run_components(photos, small, "split.val=0.6", shards=3)
    joined = {job.name for job in sharded.plan.jobs if job.parts}
    assert joined >= {"features/train", "infer/objects/knowledge/val"}
    assert [contents(sharded.output(job)) for job in compared] == outputs
    assert contents(sharded.bundle) == contents(whole.bundle)
    assert sharded.items == (80, 0)
    assert only_plan(photos, small, "split.val=0.6").redone == set()


def rows_in(folder):
    return sorted(pq.read_table(folder).to_pylist(), key=lambda row: row["path"])


def test_an_archive_is_labelled_in_shards_resumed_and_kept_up_to_date(
    trained, own_photos, tmp_path
):
    (own_photos / "train" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    recogniser, output = os2e.load(trained.bundle), tmp_path / "labels"
    store = FeatureStore(tmp_path / "features")
    asked = {"paths": [str(own_photos)], "output": str(output), "options": {"explain": True}}
    archive = Archive(Request(model="", part_size=5, **asked))

    def bring_up_to_date():
        before = {file: file.stat().st_ino for file in output.glob("*.parquet")}
        for shard in archive.plan(trained.bundle, 2):
            archive.label(recogniser, shard, store)
        archive.finish()
        return [f for f in output.glob("*.parquet") if before.get(f) != f.stat().st_ino]

    assert archive.plan(trained.bundle, 3) == [0, 1, 2]
    archive.label(recogniser, 1, store)
    with pytest.raises(UserError, match="is missing"):
        archive.finish()
    assert 0 < len(bring_up_to_date()) < len(list(output.glob("*.parquet")))
    expected = sorted(recogniser.predict(own_photos, explain=True), key=lambda a: a["path"])
    for row, answer in zip(rows_in(output), expected, strict=True):
        assert [row[key] for key in ("path", "event", "error")] == [
            answer.get(key) for key in ("path", "event", "error")
        ]
        assert dict(row["scores"] or ()) == pytest.approx(answer.get("scores", {}), abs=1e-5)
        assert dict(row["because"] or ()) == answer.get("because", {})

    assert bring_up_to_date() == []
    shutil.copy(own_photos / "train/007/000.jpg", own_photos / "train/007/000 copy.jpg")
    assert len(bring_up_to_date()) in (1, 2)
    assert len(rows_in(output)) == len(expected) + 1
    with pytest.raises(UserError, match="labels of another model, archive or options"):
        Archive(Request(model="", **asked | {"options": {}})).plan(trained.bundle, 1)


def test_predict_writes_parquet_but_never_among_other_files(trained, photos, tmp_path):
    done = command("predict", trained.bundle, photos / "test", "--output", tmp_path / "a", "--json")
    assert len(rows_in(json.loads(done.stdout)["output"])) == 16
    for output, message in ((tmp_path, "holds other files"), (photos / "x", "among the photos")):
        with pytest.raises(UserError, match=message):
            request = Request(model="", paths=[str(photos)], output=str(output), options={})
            Archive(request).plan(trained.bundle, 1)
