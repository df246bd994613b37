import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import os2e
from os2e.concepts.study import Study
from os2e.environment import runs_int8
from os2e.errors import UserError
from os2e.pipeline.photos import PHOTOS
from os2e.tracking.models import find_bundle

from runs import carried_out, contents, only_plan, run_components
from samples import encoded, picture, write_classifier

AFTER_FUSE = {"fuse", "package", "evaluate", "publish"}


def test_a_second_run_reuses_every_stage_wherever_the_photos_lie(trained, own_photos, config):
    again = run_components(own_photos, config)
    assert {job.stage for job in trained.plan.jobs} == set(PHOTOS.stage_names)
    assert again.redone == set()
    assert again.summary == trained.summary
    assert again.plan.run_id != trained.plan.run_id


def test_a_changed_fusion_setting_reruns_only_fuse_onward(trained, photos, config):
    run = run_components(photos, config, "fusion={method: equal, ridge: 11}")
    assert run.redone == AFTER_FUSE
    assert list(run.summary.weights.values()) == pytest.approx([1 / 6] * 6)


def test_one_streams_alpha_retrains_one_branch(trained, photos, config):
    branch = {
        "finetune/scenes/knowledge",
        "infer/scenes/knowledge/val",
        "infer/scenes/knowledge/test",
    }
    assert only_plan(photos, config, "streams.scenes.alpha=0.5").redone == branch | AFTER_FUSE


def test_random_concepts_replace_the_selected_and_leave_the_probe(photos, small):
    runs = [
        run_components(photos, small, "streams.objects.concepts=4", f"selection={way}")
        for way in ("entropy", "random")
    ]
    telling, drawn = (Study.load(run.output("select/objects")).selected.tolist() for run in runs)
    assert len(set(drawn)) == 4 and drawn != telling
    assert "probe" not in runs[1].redone_stages


def test_other_views_retrain_nothing(trained, photos, config):
    run = run_components(photos, config, "inference.views={sizes_px: [256], grid: 3}")
    assert run.redone_stages == {"features", "infer"} | AFTER_FUSE


def test_a_photo_replaced_behind_the_same_path_size_and_date_is_noticed(
    trained, own_photos, config, monkeypatch
):
    photo = own_photos / "train" / "regatta" / "000.jpg"
    monkeypatch.setattr("os2e.files.digests._SETTLED_NS", 0)  # so that its digest is remembered
    assert only_plan(own_photos, config).redone == set()
    before = photo.stat()
    photo.write_bytes(encoded(picture(901)).ljust(before.st_size, b"\0"))
    os.utime(photo, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (photo.stat().st_size, photo.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)

    run = only_plan(own_photos, config)
    assert {job.name for job in run.plan.jobs if job.reused} == {
        "ingest/test",
        "features/test",
        "features/auxiliary/objects",
        "features/auxiliary/scenes",
        "ingest/auxiliary/objects",
        "ingest/auxiliary/scenes",
        "source/objects",
        "source/scenes",
        "names/scenes",
        "responses/objects/test",
        "responses/scenes/test",
    }


def test_a_photo_replaced_during_the_run_is_not_filed_under_the_old_key(own_photos, config):
    photo = own_photos / "test" / "regatta" / "new.jpg"
    photo.write_bytes(encoded(picture(901)))
    run = only_plan(own_photos, config)
    photo.write_bytes(encoded(picture(2)))
    with pytest.raises(UserError, match=r"new\.jpg was listed, but cannot be read: it changed"):
        carried_out(run)
    photo.write_bytes(encoded(picture(901)))
    assert run_components(own_photos, config).items[0] >= 1


def test_weights_replaced_behind_the_same_path_are_noticed(photos, config, classifier, tmp_path):
    folder = shutil.copytree(classifier[0].model, tmp_path / "model")
    assignments = [
        f"streams=[{{name: objects, source: {{model: {folder}}}}}]",
        "regimes=[initialization]",
    ]
    run_components(photos, config, *assignments)
    shutil.rmtree(folder)
    write_classifier(folder, "test_vit")
    assert only_plan(photos, config, *assignments).redone_stages == set(PHOTOS.stage_names) - {
        "names",
        "ingest",
        "soft-codes",
    }


def test_other_test_labels_and_a_fresh_home_give_the_same_model_to_the_byte(
    trained, own_photos, config, tmp_path, monkeypatch
):
    test = own_photos / "test"
    for old, new in (("007", "swap"), ("regatta", "007"), ("swap", "regatta")):
        (test / old).rename(test / new)
    assert not only_plan(own_photos, config).redone_stages & {"finetune", "fuse", "package"}

    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "fresh home"))
    run = run_components(own_photos, config)
    assert run.redone_stages == set(PHOTOS.stage_names)
    assert contents(run.bundle) == contents(trained.bundle)
    assert run.summary.metrics["mean_accuracy"] < trained.summary.metrics["mean_accuracy"]

    # The home can also move.
    monkeypatch.setenv("OS2E_HOME", str((tmp_path / "fresh home").rename(tmp_path / "moved")))
    assert only_plan(own_photos, config).redone == set()
    assert find_bundle("latest").is_relative_to(tmp_path / "moved")


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[::-1])]
)
def test_a_damaged_output_is_computed_again(photos, config, damage):
    first = run_components(photos, config, "streams.objects.alpha=0.3")
    damage(first.output("finetune/objects/knowledge") / "held-out" / "knowledge.safetensors")
    second = run_components(photos, config, "streams.objects.alpha=0.3")
    assert second.redone_stages == {"finetune", "infer"} | AFTER_FUSE
    assert second.summary == first.summary


def test_changed_library_code_is_never_served_an_old_result(trained, photos, config, tmp_path):
    shutil.copytree(Path(os2e.__file__).parent, tmp_path / "os2e")
    with (tmp_path / "os2e" / "transfer" / "schedules.py").open("a") as module:
        module.write("SCHEDULES['cosine'] = step_decay\n")
    script = (
        "import json, sys; from runs import only_plan; "
        "print(json.dumps([list(only_plan(*sys.argv[1:]).redone_stages), 'torch' in sys.modules]))"
    )
    search_path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1])])
    printed = subprocess.check_output(
        [sys.executable, "-c", script, photos, config],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": search_path},
    )
    redone, torch_was_imported = json.loads(printed)
    assert set(redone) == {"finetune", "infer"} | AFTER_FUSE
    assert not torch_was_imported


def test_what_8_bits_decide_is_not_reused_on_a_cpu_that_may_differ_in_them(
    trained, photos, config, monkeypatch
):
    assert only_plan(photos, config).redone == set()
    monkeypatch.setattr("os2e.planning.planner.runs_int8", lambda: not runs_int8())
    assert only_plan(photos, config).redone_stages >= {"source", "features", "responses", "infer"}
