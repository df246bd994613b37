"""A GPU's results beside the CPU's.

`make gpu-check` runs these without conftest.py, on machines that lack the pipeline's libraries.
"""

import gc
import os
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from PIL import Image

from os2e import progress
from os2e.backbones.devices import crops_per_pass, within_memory
from os2e.backbones.engine import open_engine
from os2e.backbones.staging import StagedBatch
from os2e.backbones.tensors import load_modules
from os2e.backbones.views import CENTRE_CROP, PAPER_VIEWS, View, ViewSettings
from os2e.concepts.responses import Responses
from os2e.data.dataset import POSITIVE, Dataset, Item
from os2e.errors import UserError
from os2e.features.names import ACTIVATIONS, EMBEDDING
from os2e.features.store import FeatureStore
from os2e.features.stored_photos import StoredPhotos
from os2e.inference.recogniser import Recogniser
from os2e.transfer.crops import augmented
from os2e.transfer.fits import write_fits
from os2e.transfer.history import HISTORY, History
from os2e.transfer.members import HELD_OUT, network_path
from os2e.transfer.ranks import in_ranks
from os2e.transfer.regimes import LabelledPhotos, TrainingContext
from os2e.transfer.settings import REGIME_NAMES, TrainingSettings

from random_models import blotches, filled, kept, write_bundle, write_source


def needs(kind):
    return pytest.mark.skipif(not getattr(torch, kind).is_available(), reason=f"needs {kind}")


GPUS = [pytest.param(kind, marks=needs(kind)) for kind in ("cuda", "mps")]
on_each_gpu = pytest.mark.parametrize("gpu", GPUS)
on_each_family = pytest.mark.parametrize("family", ["resnet", "clip", "siglip"])
SMALL_VIT = {"embed_dim": 96, "depth": 3, "num_heads": 3}
FAMILIES = {
    "resnet": ("resnet10t", {}, 1),
    "clip": ("vit_base_patch32_clip_quickgelu_224", SMALL_VIT, "mlp"),
    "siglip": ("vit_base_patch16_siglip_224", SMALL_VIT, "mlp"),
}
"""The architecture, its arguments, and the blocks that are trained on cached activations."""
SIZES = [(400, 300), (250, 410), (404, 301), (640, 480)]
COUNT = 32
SGD = TrainingSettings(optimizer="sgd", steps=12, batch_size=8, head="fresh", refit=False)


def picture(number):
    """Its event, of four, tints it."""
    tint = 100 * np.eye(4, 3)[number % 4]
    return (0.6 * np.asarray(blotches(number, SIZES[number // 4 % 4])) + tint).astype(np.uint8)


class World:
    """Pictures, source networks and a feature store in a folder, each made when it is needed."""

    def __init__(self, folder):
        self.folder = folder
        self.files = [str(folder / f"{number}.png") for number in range(COUNT)]

    def source(self, family):
        architecture, arguments, _ = FAMILIES[family]
        folder = self.folder / family
        return folder if folder.exists() else write_source(folder, architecture, **arguments)

    def engine(self, family, device, blocks=None, **how):
        return open_engine(self.source(family), blocks or FAMILIES[family][2], device, **how)

    def photos(self, engine, crops="cached"):
        streams = {
            "a": (engine, kept(CENTRE_CROP) if crops == "cached" else kept(pixels_side_px=256))
        }
        stored, digests = filled(FeatureStore(self.folder / "store"), streams, self.files, 256)
        return StoredPhotos(stored, "a", digests)

    def fit(self, family, device, regime, folder, settings=SGD, rate=3e-4):
        """Fine-tune as the stage does, with the same photos as the auxiliary ones."""
        engine = self.engine(family, device, "all" if settings.crops == "random" else None)
        photos = self.photos(engine, settings.crops)
        splits = ["train"] * (COUNT - 8) + ["val"] * 8
        items = [
            Item(file, {f"thing {row % 4}": POSITIVE}, splits[row])
            for row, file in enumerate(self.files)
        ]
        items = [replace(item, digest=d) for item, d in zip(items, photos.digests, strict=True)]
        labelled = LabelledPhotos(Dataset(items=items), photos)
        codes = np.random.default_rng(0).dirichlet(np.ones(3), COUNT).astype(np.float32)
        context = TrainingContext(
            engine=engine,
            events=labelled,
            auxiliary=labelled,
            probe=None,
            selected=np.arange(3),
            codes=Responses(np.array([each.encode() for each in photos.digests]), codes),
            views=[CENTRE_CROP],
            settings=settings,
            seed=0,
        )
        folder.mkdir(exist_ok=True)
        write_fits(context, regime, folder, weight=0.5, learning_rate=rate, checkpoints=folder)

    def update(self, family, regime, folder, settings=SGD):
        """How far that fit moved each weight of the top, as one vector."""
        start = self.engine(family, "cpu", "all" if settings.crops == "random" else None).top
        tuned = load_modules(network_path(folder, HELD_OUT, regime))["top"]
        moves = [tuned[name] - weight.detach() for name, weight in start.named_parameters()]
        return torch.cat([move.flatten() for move in moves]).numpy()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"))
    for number, file in enumerate(world.files):
        Image.fromarray(picture(number)).save(file, compress_level=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OS2E_HOME", str(world.folder / "home"))
        yield world


def error(found, expected):
    """Relative, in the Euclidean norm."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def losses(folder):
    return {
        name: np.array(curve)[:, 1] for name, curve in History.load(folder / HISTORY).curves.items()
    }


@on_each_gpu
def test_random_crops_are_the_cpus_but_for_rounding(gpu):
    photos, seeds = (
        list(map(picture, range(COUNT))),
        np.random.default_rng(0).integers(2**62, size=COUNT),
    )
    ours, cpus = (augmented(photos, seeds, 224, torch.device(d))().cpu() for d in (gpu, "cpu"))
    gaps = (ours.float() - cpus).abs()
    assert gaps.mean() < 0.3 and (gaps > 1).float().mean() < 0.001


@on_each_gpu
@on_each_family
def test_stored_features_are_close_to_the_cpus_and_kept_apart_from_them(world, gpu, family):
    ours, cpus = (world.photos(world.engine(family, device)) for device in (gpu, "cpu"))
    for kind in (EMBEDDING, ACTIVATIONS):
        found, expected = (
            each.stored(kind, np.arange(COUNT), CENTRE_CROP) for each in (ours, cpus)
        )
        assert 0 < error(found, expected) < 0.03


@on_each_gpu
@on_each_family
def test_no_bit_of_a_stored_feature_depends_on_its_batch(world, gpu, family):
    engine, photos = world.engine(family, gpu), list(map(picture, range(11)))
    readouts = {"embedding": engine.embedding, "activations": engine.activations}
    outputs = partial(engine.outputs, view=CENTRE_CROP, readouts=readouts, repeatable=True)
    together = outputs(photos)
    for some in ([3], [10, 0, 5], list(range(11))[::-1]):
        for name, values in outputs([photos[row] for row in some]).items():
            assert np.array_equal(values, together[name][some])


@on_each_gpu
@on_each_family
@pytest.mark.parametrize("users_choice", ["highest", "high"])
def test_exact_features_are_the_cpus_whatever_the_user_allows(world, gpu, family, users_choice):
    def features(device):
        engine, photos = world.engine(family, device, exact=True), [picture(0), picture(5)]
        return engine.outputs(photos, View("keep", 256, 2), {"": engine.embedding})[""]

    expected = features("cpu")
    torch.set_float32_matmul_precision(users_choice)
    try:
        assert error(features(gpu), expected) < 1e-5  # TF32 gives over 1e-4
        assert torch.backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == users_choice
    finally:
        torch.set_float32_matmul_precision("highest")


@on_each_gpu
@pytest.mark.parametrize("crops", ["cached", "random"])
@pytest.mark.parametrize("regime", REGIME_NAMES)
@pytest.mark.parametrize("family", ["resnet", "clip"])
def test_fine_tuning_goes_where_the_cpus_does(world, gpu, family, regime, crops, tmp_path):
    settings = SGD.model_copy(update={"crops": crops})
    for device in (gpu, "cpu"):
        world.fit(family, device, regime, tmp_path / device, settings)
    ours, cpus = (world.update(family, regime, tmp_path / d, settings) for d in (gpu, "cpu"))
    assert error(ours, cpus) < 0.1
    for name, curve in losses(tmp_path / "cpu").items():
        assert losses(tmp_path / gpu)[name] == pytest.approx(curve, abs=0.03)


@on_each_gpu
@pytest.mark.parametrize("precision", ["its best", torch.float16])
def test_adamw_lowers_the_loss_with_and_without_loss_scaling(
    world, gpu, precision, tmp_path, monkeypatch
):
    if precision == torch.float16:  # as on a T4 or a V100
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    settings = SGD.model_copy(update={"optimizer": "adamw", "crops": "random", "steps": 30})
    world.fit("resnet", gpu, "data", tmp_path, settings, rate=1e-3)
    assert losses(tmp_path)["val"][-1] < 0.5 * np.log(4)


@on_each_gpu
@pytest.mark.parametrize("family", ["resnet", "clip"])
def test_a_resumed_fit_arrives_where_it_would_have(world, gpu, family, tmp_path, monkeypatch):
    settings = SGD.model_copy(update={"optimizer": "adamw", "crops": "random", "dropout": 0.5})
    fit, steps = partial(world.fit, family, gpu, "data", settings=settings, rate=1e-4), []
    fit(tmp_path / "whole")

    def interrupt(step, total):
        steps.append(step)
        if len(steps) == 5:
            raise KeyboardInterrupt

    monkeypatch.setenv("OS2E_CHECKPOINT_SECONDS", "1e-9")
    with progress.watched_by(interrupt):
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path / "resumed")
        fit(tmp_path / "resumed")
    assert steps == list(range(1, 13))
    updates = (world.update(family, "data", tmp_path / n, settings) for n in ("resumed", "whole"))
    assert error(*updates) < 0.05  # cuDNN may add up a gradient in any order


def as_one_of_two_ranks(rank, fit, meeting):
    dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    fit()


@needs("cuda")
@pytest.mark.parametrize("gpus", [1, 2])
def test_two_ranks_arrive_where_one_does(world, gpus, tmp_path):
    if torch.cuda.device_count() < gpus:
        pytest.skip("needs two GPUs")
    settings = SGD.model_copy(update={"crops": "random"})
    fit = partial(world.fit, "clip", "cuda", "data", settings=settings)
    fit(tmp_path / "one")
    if gpus == 2:
        in_ranks(partial(fit, tmp_path / "two"), 2, torch.device("cuda"))
    else:  # NCCL refuses two ranks on one GPU
        arguments = partial(fit, tmp_path / "two"), tmp_path / "meeting"
        torch.multiprocessing.spawn(as_one_of_two_ranks, arguments, 2)
    assert (
        error(*(world.update("clip", "data", tmp_path / n, settings) for n in ("two", "one")))
        < 0.05
    )


@needs("cuda")
@pytest.mark.parametrize("crops", ["cached", "random"])
@pytest.mark.parametrize("regime", ["knowledge", "data"])
def test_a_step_between_curve_points_never_waits_for_the_gpu(world, regime, crops, tmp_path):
    def forbid_waiting(step, total):
        if step == 8:
            raise KeyboardInterrupt
        torch.cuda.set_sync_debug_mode("error" if step > 1 else "default")

    settings = SGD.model_copy(update={"optimizer": "adamw", "crops": crops, "steps": 1000})
    world.photos(world.engine("resnet", "cuda"), crops)  # or filling would count as steps
    try:
        with progress.watched_by(forbid_waiting), pytest.raises(KeyboardInterrupt):
            world.fit("resnet", "cuda", regime, tmp_path, settings)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs("cuda")
def test_a_busy_gpu_still_gets_each_batch_as_it_was_staged():
    """The host runs far ahead here, and would overwrite any buffer that was freed too soon."""
    device, busy, sums = torch.device("cuda"), torch.randn(4096, 4096, device="cuda"), []
    for value in range(100):
        batch = StagedBatch([np.full(2**20, value, np.uint8)], device).concatenated()
        busy @ busy
        sums.append(batch.sum())
    assert torch.stack(sums).tolist() == [value * 2**20 for value in range(100)]


@contextmanager
def memory_limited_to(megabytes):
    """Beyond what is in use. `within_memory` leaves its mark in the environment."""
    gc.collect()
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + megabytes * 2**20
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        os.environ.pop("OS2E_CROPS_PER_PASS", None)


@needs("cuda")
def test_a_fit_that_runs_out_of_memory_takes_smaller_passes_to_the_same_place(world, tmp_path):
    settings = SGD.model_copy(update={"crops": "random", "batch_size": 256, "steps": 3})
    fit, cuda = (
        partial(world.fit, "resnet", "cuda", "data", settings=settings),
        torch.device("cuda"),
    )
    fit(tmp_path / "roomy")
    with memory_limited_to(1000):
        within_memory(partial(fit, tmp_path / "tight"), cuda)
        assert crops_per_pass(cuda) < 256
    updates = (world.update("resnet", "data", tmp_path / n, settings) for n in ("tight", "roomy"))
    assert error(*updates) < 0.05


def scores(bundle, device, files, **options):
    answers = Recogniser(bundle, device=device).predict(files, **options)
    return np.array([list(answer["scores"].values()) for answer in answers])


@needs("cuda")
def test_prediction_survives_little_memory_and_explains_none(world, tmp_path):
    streams = {"a": (world.source("resnet"), 1, None)}
    bundle = write_bundle(tmp_path, streams, ViewSettings(sizes_px=(256,), grid=3))
    roomy = scores(bundle, "cuda", world.files)
    with memory_limited_to(300):
        assert scores(bundle, "cuda", world.files) == pytest.approx(roomy, abs=0.005)
        assert crops_per_pass(torch.device("cuda")) < 256
    model = Recogniser(bundle, device="cuda")
    with memory_limited_to(0), pytest.raises(UserError, match="out of memory on a single photo"):
        model.predict(world.files)


@on_each_gpu
@pytest.mark.parametrize("kind", ["quick", "54 crops", "pooled crops"])
def test_a_bundle_predicts_as_it_does_on_the_cpu(world, gpu, kind, tmp_path):
    streams, views = {"a": (world.source("resnet"), 1, None)}, PAPER_VIEWS
    if kind == "quick":
        ratios, views = {"clip": ("keep",), "siglip": ("square",)}, ViewSettings()
        streams = {name: (world.source(name), "mlp", ratios[name]) for name in ratios}
    bundle = write_bundle(tmp_path, streams, views, pooled=kind == "pooled crops")
    predict = partial(scores, bundle, files=world.files[::9])
    expected = predict("cpu")
    assert np.abs(expected - np.roll(expected, 1, axis=0)).max() > 0.03  # photos do differ
    assert predict(gpu, explain=True) == pytest.approx(expected, abs=0.01)
    assert predict(gpu, exact=True) == pytest.approx(predict("cpu", exact=True), abs=1e-5)
