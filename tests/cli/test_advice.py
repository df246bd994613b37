"""An error that gives advice is cured by following it. Other modules test their own errors so."""

import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from os2e.data.audit import inspect
from os2e.data.detection import read_exemplars
from os2e.data.vectors import read_vectors
from os2e.errors import UserError
from os2e.inference.archive import Request
from os2e.pipeline.presets import load_settings
from os2e.relevance import RelevanceDetector
from os2e.tracking.runs import run_artifact
from os2e.tracking.store import connect

from runs import carried_out, command, only_plan, plan_rerun, run_components, run_detection
from samples import numbered, write_photos
from test_relevance import planted


def refusal(attempt, *arguments, **options):
    with pytest.raises(UserError) as error:
        attempt(*arguments, **options)
    return str(error.value)


def advised(message):
    """The last KEY=VALUE in it."""
    return re.findall(r"[a-z_.]+=[\w.\[\]-]*[\w\]]", message)[-1]


def check(data, *assignments):
    """Read and split the data as a run would."""
    settings = load_settings("quick", None, assignments)
    if problem := inspect(str(data), settings.photos, settings.split).problem:
        raise UserError(problem)


@pytest.mark.parametrize(
    "wrong",
    ["inference.views.sizes_px=[384]", "response_views.grid=3", "split.val=0"],
)
def test_settings_that_do_not_fit_together(wrong, photos, small):
    cure = advised(refusal(only_plan, photos, small, wrong))
    assert only_plan(photos, small, wrong, cure).plan.jobs


@pytest.mark.parametrize(
    "wrong", ["trainig.epochs=2", "epochs=2", "streams.object.alpha=1", "background=regata"]
)
def test_a_misspelt_name(wrong, photos, small):
    typed, meant = re.search(
        r'"([^"]+)"; did you mean "([^"]+)"', refusal(only_plan, photos, small, wrong)
    ).groups()
    assert only_plan(photos, small, wrong.replace(typed, meant)).plan.jobs


def test_the_data_regime_without_photos(photos, small, config):
    key = re.search(r"set (\S+)", refusal(only_plan, photos, small, "regimes=[data]"))[1]
    things = config.with_name("things")
    run = only_plan(photos, small, "regimes=[data]", f"{key}={things}")
    assert run.plan.job("finetune/objects/data")


def test_too_many_unusable_photos(tmp_path):
    write_photos(tmp_path, numbered("ab", 7))
    for number in range(7):
        (tmp_path / "a" / f"cut {number}.jpg").touch()
    check(tmp_path, advised(refusal(check, tmp_path)))


def test_a_class_that_is_one_album_or_one_photo_many_times(tmp_path):
    write_photos(tmp_path, numbered(["a", "b/album"], 7))
    check(tmp_path, advised(refusal(check, tmp_path)))
    for number in range(7):
        shutil.copy(tmp_path / "b/album/0.jpg", tmp_path / f"b/album/{number + 1}.jpg")
    assert "remove the class" in refusal(check, tmp_path, "split.albums=false")
    write_photos(tmp_path, numbered(["b"], 3), first_seed=50)
    check(tmp_path, "split.albums=false")


def test_a_folder_whose_labels_are_in_a_table(tmp_path):
    paths = numbered(["img"], 12)
    rows = "".join(f"{path},{'ab'[place % 2]}\n" for place, path in enumerate(paths))
    (write_photos(tmp_path, paths) / "labels.csv").write_text(f"path,label\n{rows}")
    (tmp_path / "README.txt").write_text("Photos of two events")
    check(refusal(check, tmp_path).rpartition("name it: ")[2])


def test_splits_without_classes_and_cells_with_several_labels(tmp_path):
    paths = numbered(["train", "test"], 8)
    assert "a table with the columns path, label and split" in refusal(
        check, write_photos(tmp_path, paths)
    )
    rows = [f"{path},{'ab'[at % 2]},{path.split('/')[0]}" for at, path in enumerate(paths)]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    check(table)

    table.write_text("\n".join(["path,label,split", 'train/0.jpg,"a,b",train', *rows[1:]]))
    assert "give each label a row and use os2e detect" in refusal(check, table)
    table.write_text("\n".join(["path,label,split", "train/0.jpg,b,train", *rows]))
    parts = read_exemplars(str(table), None, background=None, needs_files=True, max_unreadable=0)
    assert set(parts["train"].items[0].labels) == {"a", "b"}


def test_a_detector_without_negatives_or_without_a_feature(photos, tmp_path):
    shutil.copytree(photos / "train" / "regatta", tmp_path / "regatta")
    bare = ("streams=[]", "clips.words=8")
    assert 'named "background"' in refusal(run_detection, tmp_path, *bare)
    shutil.copytree(photos / "train" / "007", tmp_path / "background")
    cure = advised(refusal(run_detection, tmp_path, *bare))
    assert list(run_detection(tmp_path, *bare, cure).summary.events) == ["regatta"]


@pytest.mark.parametrize(
    "wrong", [{"C": 1e-4}, {"kernel": "linear", "softness": 0}, {"kernel": "chi2"}]
)
def test_a_learner_that_cannot_learn_so(wrong):
    X, y, _, _ = planted(0)
    X, y = np.vstack([X, X[-1]]), np.append(y, False)  # one item under both labels
    key, value = advised(refusal(RelevanceDetector(**wrong).fit, X, y)).split("=")
    name = {"learner.bound": "C", "learner.softness": "softness", "kernel.kind": "kernel"}[key]
    cure = {name: value if name == "kernel" else float(value)}
    assert RelevanceDetector(**wrong | cure).fit(X, y).decision_function(X).shape == y.shape


def test_features_that_are_pickled_or_not_finite(tmp_path):
    path, ids = str(tmp_path / "f.npz"), np.array(["a", "b"], dtype=object)
    np.savez(path, ids=ids, features=[[1.0], [np.nan]])
    assert "np.array(ids, dtype=str)" in refusal(read_vectors, path)
    np.savez(path, ids=np.array(ids, dtype=str), features=[[1.0], [np.nan]])
    assert "give it zeros" in refusal(read_vectors, path)
    np.savez(path, ids=np.array(ids, dtype=str), features=[[1.0], [0.0]])
    assert read_vectors(path).ids == ["a", "b"]


def test_a_damaged_report(photos, small, own_home):
    run = run_components(photos, small)
    page = run_artifact(connect(), run.plan.run_id, "report.html")
    page.write_text("damaged, and through its hard link the stage's copy too")
    said = refusal(run_artifact, connect(), run.plan.run_id, "report.html")
    again = carried_out(plan_rerun(run, re.search(r"--stage (\w+)", said)[1]))
    assert "<html" in run_artifact(connect(), again.plan.run_id, "report.html").read_text()


def test_a_home_inside_the_data(own_photos, small, tmp_path, monkeypatch):
    monkeypatch.setenv("OS2E_HOME", str(own_photos / "runs"))
    assert "set OS2E_HOME" in refusal(only_plan, own_photos, small)
    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "runs"))
    assert only_plan(own_photos, small).plan.jobs


def test_a_mistyped_archive_leaves_its_output_free_for_the_corrected_command(
    trained, photos, tmp_path
):
    output = tmp_path / "labels"
    paths = (photos / "test", photos / "trian")
    assert (
        "trian" in command("predict", trained.bundle, *paths, "--output", output, status=2).stderr
    )
    assert not output.exists()
    output.mkdir()
    (output / "_os2e.json").write_text('{"paths": ["mistyped under an earlier release"]}')
    (output / ".part-1.parquet.77.os2e-partial").touch()
    command("predict", trained.bundle, photos / "test", "--output", output)
    assert len(pq.read_table(output)) == 16 and not list(output.glob(".*"))


@pytest.mark.parametrize(
    ("path", "output"),
    [("archive", "link/labels"), ("link", "archive/labels"), ("archive", "disk/labels")],
)
def test_an_output_among_the_photos_by_way_of_a_link(path, output, tmp_path):
    write_photos(tmp_path, ["archive/0.jpg", "disk/1.jpg"])
    (tmp_path / "link").symlink_to("archive")
    (tmp_path / "archive" / "2026").symlink_to(tmp_path / "disk")
    (tmp_path / "disk" / "back").symlink_to(tmp_path / "archive")
    request = Request(
        model="", paths=[str(tmp_path / path)], output=str(tmp_path / output), options={}
    )
    assert "choose another folder" in refusal(request.check)
    request.model_copy(update={"output": str(tmp_path / "archive labels")}).check()
