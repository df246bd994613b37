import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from os2e.networks import int8
from os2e.networks.sources import build_source
from os2e.networks.trunk import cut

from samples import picture, write_classifier

PIXELS = torch.from_numpy(np.stack([picture(seed, (224, 224)) for seed in range(24)]))
needs_kernels = pytest.mark.skipif(not int8.is_available(), reason="needs a CPU with VNNI")


@pytest.fixture(scope="module", params=["clip", "test_vit", "resnet18", "resnet26"])
def trunk(request, clip, tmp_path_factory):
    if request.param == "clip":
        return cut(build_source(clip[0]), 1)
    settings, _ = write_classifier(tmp_path_factory.mktemp("int8") / "network", request.param)
    return cut(build_source(settings), 6 if "resnet" in request.param else 0)


@needs_kernels
@torch.no_grad()
def test_8_bits_are_close_to_floats_and_do_not_depend_on_the_batch(trunk):
    assert int8.supports(trunk.frozen)
    exact, new = trunk.frozen(PIXELS[:8]), PIXELS[:8]
    quantised = int8.quantised(trunk.frozen, int8.measure_ranges(trunk.frozen, PIXELS[8:].split(8)))
    together = quantised(new)
    between_photos = (exact - exact.roll(1, 0)).norm()
    assert 0 < (together - exact).norm() < 0.15 * between_photos
    assert torch.equal(torch.cat([quantised(photo) for photo in new.split(1)]), together)
    assert torch.equal(trunk.frozen(new), exact)


def test_other_networks_stay_in_floats(classifier, clip):
    assert not int8.supports(cut(build_source(classifier[0]), 1).frozen)  # it pools its shortcuts
    assert not int8.supports(cut(build_source(clip[0]), "all").frozen)


@needs_kernels
def test_a_cpu_without_vnni_is_noticed():
    script = "from os2e.networks import int8; print(int8.is_available())"
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=older) == b"False\n"
