"""A feature is computed again exactly when something that decides it has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import os2e
from os2e import keys
from os2e.backbones import int8
from os2e.backbones.engine import Engine
from os2e.backbones.sources import build_source
from os2e.backbones.views import CENTRE_CROP, View
from os2e.data.dataset import Dataset, Item
from os2e.environment import runs_int8
from os2e.features.filling import StoredFeatures, Writer, fill
from os2e.features.names import EMBEDDING, feature_name
from os2e.features.photos import PhotoExtractor
from os2e.features.settings import BackboneSettings, StreamFeatures
from os2e.features.store import FeatureStore

from samples import encoded, picture

BACKBONE = BackboneSettings(trained_blocks=1, device="cpu", exact=False, int8=False)


@pytest.fixture
def extract(clip, tmp_path):
    """Fills one store with one photo. Returns whether it was encoded, and its embedding."""

    def extract(
        seed=0, view=CENTRE_CROP, side=256, blocks=1, change=None, streams="a", int8_=False
    ):
        (path := tmp_path / "photo.jpg").write_bytes(encoded(picture(seed, (400, 300))))
        dataset = Dataset(items=[Item("photo", location=str(path))]).digested()
        engines = {}
        for name in streams:
            source = build_source(clip[0], more_names=[name])
            if change:
                change(source)
            ranges = int8.fixed_ranges(source) if int8_ else None
            engines[name] = Engine(source, blocks, torch.device("cpu"), ranges=ranges)
        kept = StreamFeatures(
            backbone=BACKBONE, views=[view], activations=True, pixels_side_px=None
        )
        writer = Writer(FeatureStore(tmp_path / "features"))
        found = fill(
            writer, PhotoExtractor(engines, dict.fromkeys(engines, kept), side), dataset.items
        )
        name = feature_name(streams[-1], EMBEDDING, view)
        return bool(writer.encoded), StoredFeatures(writer.store, found).read(name, found.digests)[
            0
        ]

    return extract


def nudge(source):
    source.network.blocks[0].mlp.fc1.weight.data[0] += 1


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"view": View("square", 224, 1)},
        {"view": View("keep", 256, 1)},
        {"side": 280},
        {"change": nudge},
        pytest.param(
            {"int8_": True}, marks=pytest.mark.skipif(not runs_int8(), reason="needs x86-64")
        ),
    ],
)
def test_other_bytes_views_weights_or_precision_are_never_served_the_old_feature(extract, change):
    (first, old), (second, new) = extract(), extract(**change)
    assert first and second and not np.array_equal(old, new)
    again, same = extract()
    assert not again and np.array_equal(old, same)


def test_streams_on_one_backbone_share_its_pass_whatever_their_concepts(extract, monkeypatch):
    passes, encode = [], Engine.encode
    monkeypatch.setattr(Engine, "encode", lambda self, x: passes.append(1) or encode(self, x))
    assert extract(streams="ab")[0] and passes == [1]
    assert not extract(streams="c")[0]


def code_digest_after(tmp_path, module, edit):
    code = shutil.copytree(Path(os2e.__file__).parent, tmp_path / module.replace("/", "-") / "os2e")
    (code / module).write_text(edit((code / module).read_text()))
    script = "from os2e.keys import *; print(feature_code_digest('os2e.features.photos'))"
    environment = os.environ | {"PYTHONPATH": str(code.parent)}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, cwd=code.parent
    )
    return printed.decode().strip()


def test_only_code_that_decides_a_feature_is_in_its_key(tmp_path):
    now = keys.feature_code_digest("os2e.features.photos")
    for module in ("backbones/views.py", "media/decoding.py"):
        assert (
            code_digest_after(tmp_path, module, lambda s: s.replace("BICUBIC", "BILINEAR")) != now
        )
    for module in ("tracking/store.py", "files/s3.py", "transfer/probe.py"):
        assert code_digest_after(tmp_path, module, lambda s: s + "CHANGED = 1\n") == now
    assert (
        code_digest_after(tmp_path, "backbones/engine.py", lambda s: s + '"""More."""  # why\n')
        == now
    )


@pytest.mark.parametrize(
    ("library", "counts"),
    [("torch", True), ("pillow", True), ("mlflow", False), ("open-clip-torch", False)],
)
def test_only_libraries_that_decide_a_feature_are_in_its_key(library, counts, monkeypatch):
    digest, version = keys.feature_code_digest.__wrapped__, keys._version
    before = digest("os2e.features.photos")
    monkeypatch.setattr(keys, "_version", lambda name: "99" if name == library else version(name))
    assert (digest("os2e.features.photos") != before) == counts
