import copy
import threading

import numpy as np
import pytest
import torch
from PIL import Image

from os2e.backbones.engine import Engine
from os2e.backbones.heads import Head
from os2e.backbones.sources import build_source
from os2e.backbones.views import PAPER_VIEWS
from os2e.data.recognition import read_photos
from os2e.data.settings import PhotoSettings
from os2e.errors import UserError
from os2e.features.filling import StoredFeatures, Writer, fill
from os2e.features.photos import PhotoExtractor
from os2e.features.settings import BackboneSettings, StreamFeatures
from os2e.features.store import FeatureStore
from os2e.features.stored_photos import StoredPhotos
from os2e.transfer.crops import augmented, random_crops
from os2e.transfer.regimes import Data, Knowledge, auxiliary_classes
from os2e.transfer.schedules import cosine_decay, step_count, step_decay
from os2e.transfer.settings import TrainingSettings
from os2e.transfer.training import Examples, _optimizer, finetune

CPU = torch.device("cpu")
PAPER_LIKE = TrainingSettings(optimizer="sgd", schedule="step", steps=3, batch_size=6, dropout=0.7)


@pytest.fixture(scope="module")
def stored(photos, classifier, tmp_path_factory):
    """The photos' labels, and their pixels in a feature store."""
    dataset = read_photos(str(photos), PhotoSettings()).digested()
    engine = Engine(build_source(classifier[0]), "all", torch.device("cpu"))
    backbone = BackboneSettings(trained_blocks="all", device="cpu", exact=False, int8=False)
    kept = StreamFeatures(backbone=backbone, views=[], activations=False, pixels_side_px=256)
    store = FeatureStore(tmp_path_factory.mktemp("features"))
    filled = fill(Writer(store), PhotoExtractor({"a": engine}, {"a": kept}, 256), dataset.items)
    return dataset.labels(), StoredPhotos(StoredFeatures(store, filled), "a", dataset.digests())


@pytest.fixture(scope="module")
def train(classifier, stored):
    labels, photos = stored

    def train(regime=None, weight=0.0, settings=PAPER_LIKE, rate=0.01):
        """The whole trunk's state before and after, and the loss curves."""
        source = build_source(classifier[0])
        engine = Engine(source, "all", CPU)
        crops, rows = random_crops(engine, photos), np.arange(len(labels))
        second = source.head.restricted([0, 1, 2])
        codes = np.random.default_rng(0).dirichlet(np.ones(3), len(labels)).astype(np.float32)
        auxiliary = {
            None: None,
            "knowledge": Knowledge(second, weight, codes),
            "data": Data(second, weight, crops, rows % 4 - 1),
        }[regime]
        start = 0.01 * np.random.default_rng(0).normal(size=(4, source.head.weight.shape[1]))
        before = copy.deepcopy(engine.top.state_dict())
        head, examples = (
            Head(start, np.zeros(4), unit=False),
            Examples(crops, rows, labels),
        )
        curves = finetune(
            engine.top, head, examples, auxiliary, settings, learning_rate=rate, seed=0
        )
        return before, engine.top.state_dict(), curves

    return train


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("regime", [None, "knowledge", "data"])
def test_every_weight_moves_and_batch_norm_statistics_do_not(train, regime):
    before, after, _ = train(regime, 0.5)
    statistics = {name for name in before if "running_" in name or "num_batches" in name}
    assert statistics
    assert changed(before, after) == set(before) - statistics


@pytest.mark.parametrize("regime", ["knowledge", "data"])
def test_an_auxiliary_loss_reaches_the_first_layer_and_at_weight_0_is_initialization(train, regime):
    plain = train()[1]
    assert changed(plain, train(regime, 0.0)[1]) == set()
    assert next(iter(plain)) in changed(plain, train(regime, 0.5)[1])


def test_training_lowers_the_loss(train):
    settings = TrainingSettings(steps=24, batch_size=8)
    losses = [loss for _, loss in train("data", 0.1, settings, 3e-3)[2]["train"]]
    assert np.mean(losses[-6:]) < 0.8 * np.log(4)


def test_a_batch_in_several_passes_is_the_same_batch(train, monkeypatch):
    settings = PAPER_LIKE.model_copy(update={"dropout": 0})
    whole = train(settings=settings)[1]
    monkeypatch.setenv("OS2E_CROPS_PER_PASS", "4")
    torch.testing.assert_close(train(settings=settings)[1], whole, atol=1e-5, rtol=1e-4)


@pytest.fixture
def reads(monkeypatch):
    """The thread and the number of photos of each read from the store."""
    reads, read = [], StoredFeatures.read

    def noted(self, name, digests):
        reads.append((threading.current_thread(), len(digests)))
        return read(self, name, digests)

    monkeypatch.setattr(StoredFeatures, "read", noted)
    return reads


def test_the_training_thread_reads_neither_event_nor_auxiliary_photos(train, reads):
    train("data", 0.5, PAPER_LIKE.model_copy(update={"crops": "random"}))
    assert [count for _, count in reads] == [6] * 2 * 3
    assert threading.current_thread() not in dict(reads)


def test_a_photos_pixels_are_read_once_for_all_its_views(classifier, stored, reads):
    engine = Engine(build_source(classifier[0]), "all", CPU).pooling()
    found = stored[1].read_views(engine, np.arange(3), PAPER_VIEWS.all, {"": engine.responses})
    assert found[""].shape[:2] == (3, 6)
    assert [count for _, count in reads] == [3]


def test_on_mps_an_overflow_skips_the_step_though_the_fused_kernel_would_not(monkeypatch):
    fused = torch._fused_adamw_

    def as_on_mps(*tensors, grad_scale, found_inf, **options):
        fused(*tensors, **options)

    def weight_after_overflow(device):
        layer, scaler = torch.nn.Linear(1, 1), torch.GradScaler("cpu")
        optimizer = _optimizer(layer, TrainingSettings(), 0.1, torch.device(device))
        scaler.scale(layer(torch.tensor([1e38])).sum()).backward()
        scaler.step(optimizer)
        return layer.weight

    monkeypatch.setattr(torch, "_fused_adamw_", as_on_mps)
    assert weight_after_overflow("cuda").isnan()
    assert weight_after_overflow("mps").isfinite()


def test_divergence_is_an_error(train):
    with pytest.raises(UserError, match=r"diverged.*learning_rate"):
        train(rate=1e12)


def test_equations_6_to_9_on_a_case_worked_on_paper():
    # One SGD step of rate 1 from a zero head, on a photo x = (ln 3, 0) of event 0, through an
    # identity trunk W. The event head is uniform: its loss is ln 2 and none of it reaches W. The
    # second head is the identity: q = (3/4, 1/4), and W moves by -weight (q - target) xᵀ.
    x = torch.tensor([[np.log(3), 0]], dtype=torch.float32)

    def crops(rows, seeds):
        return lambda: x

    def step(auxiliary):
        top = torch.nn.Linear(2, 2, bias=False)
        torch.nn.init.eye_(top.weight)
        head = Head(np.zeros((2, 2)), np.zeros(2), unit=False)
        examples = Examples(crops, np.array([0]), np.array([0]))
        settings = TrainingSettings(optimizer="sgd", schedule="step", steps=1, batch_size=1)
        curves = finetune(top, head, examples, auxiliary, settings, learning_rate=1, seed=0)
        assert curves["train"][0][1] == pytest.approx(np.log(2))
        assert head.bias.tolist() == [0.5, -0.5]
        return curves["auxiliary"][0][1], top.weight[1, 0].item()

    def identity():
        return Head(np.eye(2), np.zeros(2), unit=False)

    codes = np.array([[0.5, 0.5]], dtype=np.float32)
    soft = -(np.log(0.75) + np.log(0.25)) / 2
    assert step(Knowledge(identity(), 0.125, codes)) == pytest.approx(
        (soft, 0.125 * 0.25 * np.log(3))
    )
    data = Data(identity(), 0.5, crops, np.array([-1, 1]))
    assert step(data) == pytest.approx((np.log(4), 0.5 * 0.75 * np.log(3)))


def test_schedules_on_values_worked_on_paper():
    rates = [step_decay(step, 750) for step in (0, 299, 300, 599, 600, 749)]
    assert rates == pytest.approx([1, 1, 0.1, 0.1, 0.01, 0.01])
    assert [cosine_decay(step, 100) for step in (0, 4, 50)] == pytest.approx([0.1, 0.5, 0.5])
    assert step_count(25_275, TrainingSettings(epochs=256, batch_size=256)) == 25_275
    assert step_count(100, TrainingSettings(steps=7)) == 7


def test_random_crops_have_the_papers_sides_and_flips():
    ramp = np.linspace(0, 255, 256).astype(np.uint8)
    square = np.stack([*np.meshgrid(ramp, ramp), np.zeros((256, 256), np.uint8)], axis=-1)
    photo, rng = np.asarray(Image.fromarray(square).resize((500, 300))), np.random.default_rng(0)
    crops = augmented([photo] * 400, rng.integers(2**62, size=400), 224, CPU)().numpy().astype(int)
    widths, heights = crops[:, 0, -1, 0] - crops[:, 0, 0, 0], crops[:, -1, 0, 1] - crops[:, 0, 0, 1]
    drawn = {
        (32 * round(abs(w) / 32), 32 * round(h / 32)) for w, h in zip(widths, heights, strict=True)
    }
    assert drawn == {(w, h) for w in range(128, 257, 32) for h in range(128, 257, 32)}
    assert 0.4 < (widths < 0).mean() < 0.6


def test_a_crop_follows_from_its_seed_alone_and_the_smallest_photo_has_one():
    rng = np.random.default_rng(0)
    photos = [rng.integers(256, size=(*s, 3), dtype=np.uint8) for s in [(1, 1), (90, 70), (2, 16)]]
    for seeds in rng.integers(2**62, size=(20, 3)):
        alone = [augmented([photos[at]], seeds[[at]], 32, CPU)() for at in range(3)]
        assert torch.equal(augmented(photos, seeds, 32, CPU)(), torch.cat(alone))


def test_auxiliary_photos_are_matched_to_selected_concepts_by_name(classifier):
    card = build_source(classifier[0]).card
    classes = ["Thing_7", "thing-2", "thing 3", "other"]
    concepts, labels = auxiliary_classes(card, np.array([2, 9, 7]), classes)
    assert (concepts, labels.tolist()) == ([2, 7], [1, 0, -1, -1])
    assert auxiliary_classes(card, np.array([0, 1]), classes)[0] == [2, 3, 7]
    with pytest.raises(UserError, match='such as "cats" are not concepts'):
        auxiliary_classes(card, np.array([0, 1]), ["cats", "dogs"])
