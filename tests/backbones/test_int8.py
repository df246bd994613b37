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

from samples import picture, write_classifier

PIXELS = torch.from_numpy(np.stack([picture(seed, (224, 224)) for seed in range(8)]))
needs_kernels = pytest.mark.skipif(not int8.is_available(), reason="needs a CPU with VNNI")


@pytest.fixture(scope="module", params=["clip", "test_vit", "resnet18", "resnet26"])
def source(request, clip, tmp_path_factory):
    if request.param == "clip":
        return build_source(clip[0])
    settings, _ = write_classifier(tmp_path_factory.mktemp("int8") / "network", request.param)
    return build_source(settings)


@needs_kernels
@torch.no_grad()
def test_8_bits_are_close_to_floats_at_every_cut_and_do_not_depend_on_the_batch(source):
    ranges = int8.fixed_ranges(source)
    for blocks in (6, 7) if "resnet" in source.card.architecture else (0, 1):
        frozen = cut(copy.deepcopy(source), blocks).frozen
        assert int8.supports(frozen)
        exact, quantised = frozen(PIXELS), int8.quantised(frozen, ranges)
        together = quantised(PIXELS)
        between_photos = (exact - exact.roll(1, 0)).norm()
        assert 0 < (together - exact).norm() < 0.15 * between_photos
        assert torch.equal(torch.cat([quantised(photo) for photo in PIXELS.split(1)]), together)
        assert torch.equal(frozen(PIXELS), exact)


def test_the_ranges_repeat_and_leave_the_source_as_it_was(clip):
    source = build_source(clip[0])
    before = repr(source.network)
    np.testing.assert_equal(int8.fixed_ranges(source), int8.fixed_ranges(source))
    assert repr(source.network) == before
    assert all(weight.requires_grad for weight in source.network.parameters())


@needs_kernels
@torch.no_grad()
def test_a_network_that_8_bits_distort_gets_no_ranges(tmp_path):
    source = build_source(write_classifier(tmp_path / "network", "resnet18", size=64)[0])
    block = source.network.layer1[0]  # one huge channel, which no later layer reads
    block.bn1.bias[0], block.conv2.weight[:, 0] = 1e4, 0
    assert int8.fixed_ranges(source) == {}


def test_other_networks_stay_in_floats(classifier, clip):
    assert not int8.supports(cut(build_source(classifier[0]), 1).frozen)  # it pools its shortcuts
    assert int8.fixed_ranges(build_source(classifier[0])) == {}
    assert not int8.supports(cut(build_source(clip[0]), "all").frozen)


@needs_kernels
def test_a_cpu_without_vnni_is_noticed():
    script = "from os2e.backbones import int8; print(int8.is_available())"
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=older) == b"False\n"
