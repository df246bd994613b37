"""Fine-tuning must earn its place, and a model does without it otherwise."""

import json

import numpy as np
import pytest

import os2e
from os2e.backbones.engine import Engine
from os2e.backbones.tensors import load_modules
from os2e.transfer.members import FROZEN_KINDS, kind_of

from runs import command, run_components
from samples import encoded, picture, write_classifier


def is_frozen(run):
    return all(kind_of(member) in FROZEN_KINDS for member in run.summary.weights)


@pytest.mark.parametrize("regimes", ["[]", "[knowledge]"])
def test_after_a_label_fix_an_archive_is_relabelled_from_the_store(
    regimes, own_photos, config, photos, own_home, tmp_path
):
    """A frozen model can be, and so can one that fine-tunes only a ViT's last MLP."""
    settings = [f"regimes={regimes}", "training.folds=5"]
    settings += ["streams=[{name: scenes}]", "fusion.method=equal"] * (regimes != "[]")

    def encoded_by(run, output):
        archive = photos / "test"
        done = command("predict", run.bundle, archive, "--output", tmp_path / output, "--json")
        return json.loads(done.stdout)["encoded"]

    for event in (own_photos / "test").iterdir():  # so that the archive's photos are new
        for number, file in enumerate(sorted(event.iterdir())):
            file.write_bytes(encoded(picture(number + len(event.name) * 10)))
    first = run_components(own_photos, config, *settings)
    assert is_frozen(first) == (regimes == "[]")
    assert encoded_by(first, "before") == 16

    (own_photos / "train/007/000.jpg").rename(own_photos / "train/regatta/moved.jpg")
    again = run_components(own_photos, config, *settings)
    assert "names" not in again.redone_stages and again.items[0] == 0
    assert encoded_by(again, "after") == 0


def test_without_regimes_nothing_is_fine_tuned_and_an_equal_fusion_is_of_the_probes(photos, config):
    run = run_components(photos, config, "regimes=[]", "fusion.method=equal")
    assert (
        not {job.stage for job in run.plan.jobs} & {"soft-codes", "finetune"} and not run.plan.notes
    )
    assert "Fine-tuning" not in (run.folder / "report.html").read_text("utf-8")
    assert run.summary.weights == {"objects/probe": 0.5, "scenes/probe": 0.5}


def test_fine_tuning_that_fails_its_trial_is_fitted_once_and_does_not_ship(photos, small):
    idle = ("training.trial=true", "streams.objects.learning_rate=1e-9", "training.head=probe")
    run = run_components(photos, small, *idle)
    fits = [
        path.name for path in run.output("finetune/objects/knowledge").iterdir() if path.is_dir()
    ]
    assert fits == ["held-out"] and is_frozen(run)
    assert run.summary.stopped == ["objects/knowledge"]
    assert run.summary.val_members.keys() == run.summary.members.keys()

    equal = run_components(photos, small, *idle, "fusion.method=equal")
    assert "finetune" not in equal.redone_stages
    assert list(equal.summary.weights) == ["objects/knowledge"]
    assert len(os2e.load(equal.bundle).predict(photos / "test")) == 16


def test_fine_tuning_ships_where_the_frozen_features_cannot_tell_the_events(
    photos, small, tmp_path
):
    from safetensors.torch import save_file

    source, network = write_classifier(tmp_path / "blind", "test_vit", depth=1)
    state = network.state_dict()
    state["blocks.0.attn.proj.weight"].zero_()  # the class token hears nothing of the picture
    save_file(state, tmp_path / "blind" / "model.safetensors")
    settings = (
        f"streams.objects.source={source.model_dump_json()}",
        "streams.objects.trained_blocks=1",
        "streams.objects.learning_rate=3e-3",
        "regimes=[initialization]",
        "training={trial: true, steps: 60, head: fresh}",
    )
    run = run_components(photos, small, *settings)
    assert not run.summary.stopped and run.summary.weights["objects/initialization"] > 0.5
    assert (
        run.summary.metrics["mean_accuracy"]
        > run.summary.members["objects/probe"].mean_accuracy + 0.3
    )


def test_a_softened_head_lies_halfway_between_the_names_and_the_probe(trained):
    folder = trained.output("probe/objects")
    probe, half = (
        load_modules(folder / f"{name}.safetensors")["head"]
        for name in ("final/probe", "softened/final")
    )
    assert half["weight"].numpy() == pytest.approx(probe["weight"].numpy() / 2)


def test_two_vocabularies_on_one_backbone_share_its_pass(photos, config, clip, monkeypatch):
    people = clip[0].model_copy(update={"classes": "people"}).model_dump_json()
    run = run_components(
        photos,
        config,
        f"streams.objects.source={people}",
        "streams.objects.ratios=[square]",
        "streams.scenes.ratios=[square]",
        "streams.objects.trained_blocks=mlp",
        "streams.scenes.trained_blocks=mlp",
        "regimes=[knowledge]",
        "fusion.method=equal",
    )
    model, passes, encode = os2e.load(run.bundle), [], Engine.encode
    monkeypatch.setattr(Engine, "encode", lambda self, x: passes.append(len(x)) or encode(self, x))
    answers = model.predict(photos / "test")
    assert passes == [16] and model.manifest.fusion.streams == ["objects", "scenes"]
    assert np.isfinite([list(answer["scores"].values()) for answer in answers]).all()
    because = model.predict(photos / "test", explain=True)[0]["because"]
    assert not set(because["objects"]) & set(because["scenes"])
