from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from os2e.backbones import int8
from os2e.backbones.devices import full_precision
from os2e.backbones.engine import Engine
from os2e.backbones.sources import build_source
from os2e.backbones.staging import StagedBatch
from os2e.backbones.views import CENTRE_CROP, PAPER_VIEWS, View, crop_starts, crop_windows

from samples import as_input, picture

PHOTOS = [
    np.asarray(picture(seed, size))
    for seed, size in enumerate([(400, 300), (250, 410), (404, 301)])
]


def read(settings, photos, *, exact=False, pooled=False, views=PAPER_VIEWS.all):
    source = build_source(settings)
    engine = Engine(source, 1, torch.device("cpu"), exact=exact)
    engine = engine.pooling() if pooled else engine
    readout = engine.responses
    return engine.read(photos, views, {"p": readout})["p"]


def plain_crops(photo):
    """Section 5, written without the library."""
    image = Image.fromarray(photo)
    for keep_ratio in (True, False):
        for size in (256, 384, 512):
            scaled = [round(side * size / min(image.size)) for side in image.size]
            width, height = scaled if keep_ratio else (size, size)
            resized = image.resize((width, height), Image.Resampling.BICUBIC)
            for top in (0, (height - 224) // 2, height - 224):
                for left in (0, (width - 224) // 2, width - 224):
                    yield np.asarray(resized.crop((left, top, left + 224, top + 224)))


@torch.no_grad()
def test_exact_equals_a_plain_loop_over_the_54_crops(classifier):
    settings, network = classifier
    ours = read(settings, PHOTOS, exact=True)
    for photo, by_view in zip(PHOTOS, ours, strict=True):
        each = torch.cat([network(as_input(crop[None])).softmax(1) for crop in plain_crops(photo)])
        assert len(each) == 54
        assert np.abs(by_view - each.view(6, 9, -1).mean(1).numpy()).max() < 1e-4


def test_pooled_crops_are_close_to_separate_ones_with_one_pass_a_view(classifier, monkeypatch):
    exact = read(classifier[0], PHOTOS, exact=True)
    passes, encode = [], Engine.encode
    monkeypatch.setattr(Engine, "encode", lambda self, x: passes.append(len(x)) or encode(self, x))
    pooled = read(classifier[0], PHOTOS, pooled=True)
    assert sum(passes) == 6 * len(PHOTOS)
    assert len(passes) < sum(passes)  # photos share batches
    between_photos = np.abs(exact - np.roll(exact, 1, axis=0)).mean()
    assert np.abs(pooled - exact).mean() < between_photos / 2


def test_a_photos_scores_do_not_depend_on_its_batch(classifier, clip):
    for settings in (classifier[0], clip[0]):
        views = [View("keep", 256, 3), View("square", 224, 1)]
        alone = np.concatenate([read(settings, [p], views=views, pooled=True) for p in PHOTOS])
        assert read(settings, PHOTOS, views=views, pooled=True) == pytest.approx(alone, abs=1e-5)


def test_no_bit_of_a_repeatable_output_depends_on_its_batch(classifier, clip):
    photos = [np.asarray(picture(seed)) for seed in range(11)]
    for settings in (classifier[0], clip[0]):
        source = build_source(settings)
        engine = Engine(source, 1, torch.device("cpu"), ranges=int8.fixed_ranges(source))
        readouts = {"embedding": engine.embedding, "activations": engine.activations}
        outputs = partial(engine.outputs, view=CENTRE_CROP, readouts=readouts, repeatable=True)
        together = outputs(photos)
        for some in ([3], [10, 0, 5], list(range(11))[::-1]):
            for name, values in outputs([photos[row] for row in some]).items():
                assert np.array_equal(values, together[name][some])


def test_crop_geometry_on_a_case_worked_on_paper():
    assert crop_starts(341, 3) == [0, 58, 117]
    assert crop_starts(341, 1) == [58]
    sevenths = [[1, 1, 1, 1, 1, 1, 1, 0], [0.5, 1, 1, 1, 1, 1, 1, 0.5], [0, 1, 1, 1, 1, 1, 1, 1]]
    assert 7 * crop_windows(256, 8, 3) == pytest.approx(np.array(sevenths))


def test_exact_turns_tf32_off_only_while_it_computes(classifier, request):
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    request.addfinalizer(
        partial(setattr, backends[1], "fp32_precision", backends[1].fp32_precision)
    )
    backends[1].fp32_precision = "tf32"  # as a user's own code may

    def precisions():
        return {backend.fp32_precision for backend in backends}

    engine, seen = Engine(build_source(classifier[0]), 1, torch.device("cpu"), exact=True), set()
    for part in (engine.frozen, engine.top.body):
        part.register_forward_hook(lambda *_: seen.update(precisions()))
    engine.read(PHOTOS, [CENTRE_CROP], {"p": engine.responses})
    assert (seen, precisions()) == ({"ieee"}, {"tf32"})

    first, second = full_precision(engine.device), full_precision(engine.device)
    first.__enter__(), second.__enter__()  # as two of the server's threads may overlap
    first.__exit__(None, None, None)
    assert precisions() == {"ieee"}
    second.__exit__(None, None, None)
    assert precisions() == {"tf32"}


def test_views_resized_by_torch_are_pillows_but_for_rounding():
    photos = [*PHOTOS, PHOTOS[-1]]
    ours = StagedBatch(photos, torch.device("cpu")).resized((256, 352)).numpy()
    pillows = [Image.fromarray(p).resize((352, 256), Image.Resampling.BICUBIC) for p in photos]
    assert np.abs(ours - np.stack(pillows).astype(int)).mean() < 0.1
