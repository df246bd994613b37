"""An edit decodes and encodes only new items, and gives the model that a cold run gives."""

import json
import random
import shutil

import pyarrow.parquet as pq
import pytest

import os2e
from os2e.backbones.engine import Engine
from os2e.features import clips as clip_features
from os2e.features.store import FeatureStore
from os2e.inference.archive import Archive, Request
from os2e.media import decoding

from films import rolling, write_film
from runs import command, contents, only_plan, run_components, run_detection
from samples import encoded, picture, write_photos


class Work:
    """Counts the files that are really decoded, and the crops that are really encoded."""

    def __init__(self, monkeypatch):
        self.decoded, self.crops = [], set()
        as_seen, open_clip, encode = decoding._as_seen, clip_features.open_clip, Engine.encode
        monkeypatch.setattr(decoding, "_as_seen", lambda *a: self.decoded.append(1) or as_seen(*a))
        monkeypatch.setattr(
            clip_features, "open_clip", lambda *a: self.decoded.append(1) or open_clip(*a)
        )

        def counted(engine, pixels):
            self.crops.update(hash(crop.tobytes()) for crop in pixels.numpy())
            return encode(engine, pixels)

        monkeypatch.setattr(Engine, "encode", counted)

    def since(self):
        """(files decoded, distinct crops encoded) since the last call."""
        found = len(self.decoded), len(self.crops)
        self.decoded.clear()
        self.crops.clear()
        return found


@pytest.fixture
def work(monkeypatch):
    return Work(monkeypatch)


def test_no_edit_of_labels_places_splits_or_heads_decodes_a_photo(
    trained, own_photos, config, work
):
    train = own_photos / "train"
    (train / "007" / "000.jpg").rename(train / "regatta" / "fixed.jpg")
    (train / "007" / "001.jpg").rename(own_photos / "test" / "007" / "moved.jpg")
    for split in ("train", "test"):
        (own_photos / split / "regatta").rename(own_photos / split / "boat race")
    moved = own_photos.rename(own_photos.with_name("elsewhere"))
    run = run_components(
        moved, config, "split.seed=3", "training.steps=3", "streams.scenes.concepts=4"
    )
    assert work.since() == (0, 0)
    assert {"finetune", "package", "evaluate"} <= run.redone_stages
    assert run.items == (0, sum(trained.items))

    write_photos(moved / "train" / "007", [f"new {n}.jpg" for n in range(10)], first_seed=500)
    run = run_components(moved, config)
    assert work.since() == (10, 10 * 2)  # two views
    assert run.items == (10, sum(trained.items))


def edit(folder, rng):
    """One of the things that people do to their class folders."""
    classes = sorted(folder.iterdir())
    source, target = rng.sample(classes, 2)
    photo, number = rng.choice(sorted(source.iterdir())), rng.randrange(10**6)
    match rng.choice(["relabel", "add", "remove", "replace", "copy", "rename"]):
        case "relabel":
            photo.rename(target / f"{number}.jpg")
        case "add":
            write_photos(target, [f"{number}-{n}.jpg" for n in range(3)], first_seed=number)
        case "remove":
            photo.unlink()
        case "replace":
            photo.write_bytes(encoded(picture(number)))
        case "copy":
            shutil.copy(photo, source / f"{number}.jpg")
        case "rename":
            source.rename(folder / f"event {number}")


@pytest.mark.parametrize("seed", range(3))
def test_after_random_edits_the_warm_store_gives_the_cold_runs_model_to_the_byte(
    seed, own_photos, small, clip, tmp_path, monkeypatch
):
    rng, data = random.Random(seed), own_photos / "train"
    network = [f"streams.objects.source={clip[0].model_dump_json()}"] * (seed == 0)
    for _ in range(3):
        for _ in range(4):
            edit(data, rng)
        warm = run_components(data, small, *network)
    assert warm.items[0] < warm.items[1]
    bundle, summary = contents(warm.bundle), warm.summary
    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "cold"))
    cold = run_components(data, small, *network)
    assert cold.items[1] == 0
    assert contents(cold.bundle) == bundle and cold.summary == summary


def test_a_lost_or_damaged_shard_is_computed_again_and_nothing_is_retrained(
    photos, small, own_home
):
    first = run_components(photos, small)
    largest = max(FeatureStore().folder.glob("*.arrow"), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[::-1])
    again = run_components(photos, small)
    assert (again.redone, again.items) == ({"features/train"}, (64, 16))
    shutil.rmtree(FeatureStore().folder)
    assert only_plan(photos, small).redone == {"features/train", "features/test"}
    assert again.summary == first.summary


def test_only_new_clips_are_decoded(classifier, tmp_path, work):
    data, steps = tmp_path / "clips", {"slide": (2, 0), "background": (0, 0)}

    def film(seeds):
        for seed in seeds:
            event = list(steps)[seed % 2]
            write_film(data / event / f"{seed}.mp4", rolling(700 + seed, steps[event], 12))

    network = f"streams=[{{name: objects, source: {classifier[0].model_dump_json()}}}]"
    film(range(12))
    assert run_detection(data, network).items == (12, 0)
    work.since()

    (data / "slide" / "0.mp4").rename(data / "background" / "0.mp4")
    (data / "slide").rename(data / "pan")
    steps = {"pan": (2, 0), "background": (0, 0)}
    assert run_detection(data, network, "learner.softness=2").items == (0, 12)
    assert work.since() == (0, 0)

    film(range(12, 22))
    warm = run_detection(data, network)
    assert warm.items == (10, 12) and work.since()[0] == 10

    assert label(warm.bundle, data, tmp_path / "labels", FeatureStore()) == 0  # it was trained on
    assert work.since() == (0, 0)


def label(bundle, photos, output, store):
    """How many files had to be encoded. The labels must be those of plain `predict`."""
    archive = Archive(Request(model="", paths=[str(photos)], output=str(output), options={}))
    done = [archive.label(os2e.load(bundle), shard, store) for shard in archive.plan(bundle, 1)]
    archive.finish()
    return sum(map(len, done))


def assert_labelled_as_by_predict(bundle, photos, output):
    rows = {row["path"]: dict(row["scores"]) for row in pq.read_table(output).to_pylist()}
    answers = os2e.load(bundle).predict(photos)
    assert len(rows) == len(answers)
    for answer in answers:
        assert rows[answer["path"]] == pytest.approx(answer["scores"], abs=2e-3)


def test_only_new_photos_of_an_archive_are_decoded(photos, config, tmp_path, work):
    bundle = run_components(photos, config, "fusion.method=equal").bundle
    archive = write_photos(tmp_path / "archive", [f"a/{n}.jpg" for n in range(40)], first_seed=600)
    store = FeatureStore(tmp_path / "features")
    assert label(bundle, archive, tmp_path / "labels", store) == 40
    work.since()

    (archive / "a").rename(archive / "b")
    write_photos(archive, [f"b/{n}5.jpg" for n in range(10, 20)], first_seed=650)
    assert label(bundle, archive, tmp_path / "labels", store) == 10
    assert work.since() == (10, 10 * 2)
    assert_labelled_as_by_predict(bundle, archive, tmp_path / "labels")


def test_a_frozen_model_relabels_an_archive_from_the_store_and_a_tuned_one_is_not_served_anothers(
    photos, small, tmp_path, work
):
    archive = write_photos(tmp_path / "archive", [f"{n}.jpg" for n in range(9)], first_seed=800)
    store = FeatureStore(tmp_path / "features")
    for seed in (0, 1):
        run = run_components(photos, small, "fusion.method=equal", f"seed={seed}")
        assert label(run.bundle, archive, tmp_path / str(seed), store) == 9
        assert_labelled_as_by_predict(run.bundle, archive, tmp_path / str(seed))

    frozen = shutil.copytree(run.bundle, tmp_path / "frozen")
    shutil.copy(run.output("probe/objects") / "final" / "probe.safetensors", frozen / "objects")
    manifest = json.loads((frozen / "bundle.json").read_bytes()) | {"shortcuts": {}}
    manifest["fusion"]["weights"] = {"objects/probe": 1}
    (frozen / "bundle.json").write_text(json.dumps(manifest))
    work.since()
    assert label(frozen, archive, tmp_path / "probed", store) == 0 and work.since() == (0, 0)
    assert_labelled_as_by_predict(frozen, archive, tmp_path / "probed")


def test_the_command_counts_items(trained, photos, config):
    printed = json.loads(command("run", photos, "--config", config, "--json").stdout)
    assert printed["items"] == {"encoded": 0, "reused": sum(trained.items)}
