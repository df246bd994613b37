import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from os2e.backbones import int8
from os2e.backbones.sources import build_source
from os2e.backbones.trunk import cut
from os2e.environment import runs_int8

from samples import picture, write_classifier

PIXELS = torch.from_numpy(np.stack([picture(seed, (224, 224)) for seed in range(7)]))
needs_x86 = pytest.mark.skipif(not runs_int8(), reason="needs an x86-64 CPU")
VITS = {
    "class token": {},
    "attention pool": {"global_pool": "map", "class_token": False, "act_layer": "gelu_tanh"},
    "registers": {"global_pool": "avg", "reg_tokens": 2, "no_embed_class": True},
}


@pytest.fixture(scope="module", params=["clip", *VITS])
def source(request, clip, tmp_path_factory):
    if request.param == "clip":
        return build_source(clip[0])
    folder = tmp_path_factory.mktemp("int8") / "network"
    return build_source(write_classifier(folder, "test_vit", **VITS[request.param])[0])


@needs_x86
@torch.no_grad()
def test_8_bits_are_close_to_floats_at_every_cut_and_do_not_depend_on_the_batch(source):
    ranges = int8.fixed_ranges(source)
    for blocks in (0, 1, "mlp"):
        frozen = cut(copy.deepcopy(source), blocks).frozen
        assert int8.supports(frozen)
        exact, quantised = frozen(PIXELS), int8.quantised(frozen, ranges)
        between_photos = (exact - exact.roll(1, 0)).norm()
        assert 0 < (quantised(PIXELS) - exact).norm() < 0.15 * between_photos
        graph = quantised[:2]
        assert torch.equal(torch.cat([graph(photo) for photo in PIXELS.split(1)]), graph(PIXELS))
        assert torch.equal(frozen(PIXELS), exact)


@torch.no_grad()
def test_a_cut_before_the_last_mlp_leaves_the_features_as_they_are(source):
    whole, trunk = (cut(copy.deepcopy(source), blocks) for blocks in ("all", "mlp"))
    activations = trunk.frozen(PIXELS)
    torch.testing.assert_close(
        trunk.top(activations), whole.top(whole.frozen(PIXELS)), atol=1e-4, rtol=1e-4
    )
    assert (activations.shape[1] == 1) == (source.network.global_pool != "avg")
    assert all(weight.requires_grad for weight in trunk.top.parameters())


def test_the_ranges_repeat_and_leave_the_source_as_it_was(clip):
    source = build_source(clip[0])
    before = repr(source.network)
    np.testing.assert_equal(int8.fixed_ranges(source), int8.fixed_ranges(source))
    assert repr(source.network) == before
    assert all(weight.requires_grad for weight in source.network.parameters())


@needs_x86
@torch.no_grad()
def test_a_network_that_8_bits_distort_gets_no_ranges(tmp_path):
    source = build_source(write_classifier(tmp_path / "network", "test_vit")[0])
    assert int8.fixed_ranges(source)
    for block in source.network.blocks:  # one huge hidden channel, which no later layer reads
        block.mlp.fc2.weight *= 30
        block.mlp.fc1.bias[0], block.mlp.fc2.weight[:, 0] = 1e4, 0
    assert int8.fixed_ranges(source) == {}


def test_other_networks_stay_in_floats(classifier, clip):
    assert not int8.supports(cut(build_source(classifier[0]), 1).frozen)
    assert int8.fixed_ranges(build_source(classifier[0])) == {}
    assert not int8.supports(cut(build_source(clip[0]), "all").frozen)


def test_openvino_is_loaded_without_its_telemetry(tmp_path):
    """Its sender is replaced by a package that only says that it was imported."""
    (tmp_path / "openvino_telemetry.py").write_text("import os; os._exit(7)")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    ours = "from os2e.backbones.int8.runtime import openvino; openvino().Core()"
    for script, status in (("import openvino", 7), (ours, 0)):
        assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == status
