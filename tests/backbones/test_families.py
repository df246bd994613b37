"""One set of properties, which a tiny model of every family has."""

import copy
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import open_clip
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from os2e.backbones.files import Traits, source_traits
from os2e.backbones.sources import Source, build_source
from os2e.backbones.trunk import cut

from samples import as_input, picture, write_classifier, write_clip

VIT = {"img_size": 64, "embed_dim": 32, "depth": 3, "num_heads": 2}
DINO = VIT | {"img_size": 56}
SWIN = {"img_size": 64, "window_size": 4, "embed_dim": 16, "depths": [2, 2], "num_heads": [1, 2]}
LEVIT = {"img_size": 64, "embed_dim": [32, 48, 64], "num_heads": [2, 3, 4], "depth": [1, 1, 1]}
TIMM = {
    "resnet": ("test_resnet", {"size": 64}),
    "convnext": ("test_convnext", {"size": 64}),
    "convnext, mlp head": ("test_convnext", {"size": 64, "head_hidden_size": 24}),
    "convnext, no classifier": ("test_convnext", {"size": 64, "classes": []}),
    "efficientnet": ("test_efficientnet", {"size": 64}),
    "mobilenet": ("mobilenetv3_small_050", {"size": 64}),
    "regnet": ("regnetx_002", {"size": 64}),
    "dla, convolutional head": ("dla46_c", {"size": 64}),
    "vit of 384 pixels": ("vit_base_patch32_384", VIT | {"img_size": 384}),
    "hybrid vit": ("vit_tiny_r_s16_p8_224", VIT),
    "dinov2, no classifier": ("vit_small_patch14_reg4_dinov2", DINO | {"classes": []}),
    "deit, distilled": ("deit_tiny_distilled_patch16_224", VIT),
    "levit, distilled": ("levit_128s", LEVIT),
    "shvit, batch norm in the head": ("shvit_s1", {"size": 64}),
    "eva": ("eva02_tiny_patch14_224", DINO),
    "beit": ("beit_base_patch16_224", VIT | {"use_shared_rel_pos_bias": True}),
    "swin": ("swin_tiny_patch4_window7_224", SWIN),
    "swin, no classifier": ("swin_tiny_patch4_window7_224", SWIN | {"classes": []}),
}
OWN_VIT = {"image_size": 64, "layers": 3, "width": 64, "patch_size": 16}
OPEN_CLIP = {
    "clip": OWN_VIT,
    "clipa": OWN_VIT
    | {"pool_type": "avg", "no_ln_pre": True, "final_ln_after_pool": True, "ls_init_value": 0.5},
    "clip on convnext": {"image_size": 64, "timm_model_name": "test_convnext", "timm_pool": ""},
    "clip on resnet, mlp": {"image_size": 64, "timm_model_name": "test_resnet", "timm_proj": "mlp"},
    "clip on eva": {
        "image_size": 56,
        "timm_model_name": "eva02_base_patch16_clip_224",
        "timm_model_kwargs": DINO | {"patch_size": 14},
        "timm_pool": "token",
        "timm_proj": None,
    },
}
CLOSE = {"atol": 1e-3, "rtol": 1e-3}


class Family(NamedTuple):
    settings: Any
    original: Any
    """The model as its own library made it."""
    source: Source
    pixels: torch.Tensor

    def cut(self, blocks):
        return cut(copy.deepcopy(self.source), blocks)


def make(name, folder):
    if name in TIMM:
        settings, original = write_classifier(folder, TIMM[name][0], **TIMM[name][1])
    else:
        settings, original = write_clip(folder, **OPEN_CLIP[name])
    source = build_source(settings.model_copy(update={"kind": None}))
    pixels = np.stack([picture(seed, (source.card.crop_px,) * 2) for seed in range(3)])
    return Family(settings, original, source, torch.from_numpy(pixels))


@pytest.fixture(scope="module", params=[*TIMM, *OPEN_CLIP])
def family(request, tmp_path_factory):
    return make(request.param, tmp_path_factory.mktemp("family") / "model")


def features(trunk, pixels):
    return trunk.top(trunk.frozen(pixels))


@torch.no_grad()
def assert_equals_its_library(family):
    card, head = family.source.card, family.source.head
    images = F.interpolate(as_input(family.pixels), card.input_size_px, mode="bicubic")
    ours = features(family.cut(1), family.pixels)
    if card.reads_text:
        texts = open_clip.tokenize([f"a photo of a {name}." for name in card.concepts])
        assert_close(head(ours), family.original.get_logits(images, texts)[0], **CLOSE)
    else:
        assert_close(head(ours) if card.concepts else ours, family.original(images), **CLOSE)
    assert head.weight.shape == (len(card.concepts), ours.shape[1])


def test_it_equals_its_own_library_at_its_own_size(family):
    assert_equals_its_library(family)
    card = family.source.card
    assert card.crop_px == (384 if "384" in card.architecture else 224)
    expected = Traits(reads_text=card.reads_text, has_concepts=bool(card.concepts))
    assert source_traits(family.settings) == expected


def test_families_that_come_in_no_tiny_size_equal_their_libraries(tmp_path, monkeypatch):
    monkeypatch.setitem(OPEN_CLIP, "rn50", {"image_size": 64, "layers": [3, 4, 6, 3], "width": 64})
    monkeypatch.setitem(TIMM, "mlp classifier", ("caformer_s18", {"size": 64}))
    for name in ("rn50", "mlp classifier"):
        assert_equals_its_library(make(name, tmp_path / name))


@torch.no_grad()
def test_every_cut_gives_the_same_features_and_holds_each_weight_once(family):
    expected, trained = features(family.cut(1), family.pixels), []
    total = sum(weight.numel() for weight in family.source.network.parameters())
    for blocks in (0, 1, 2, 99, "all"):
        trunk = family.cut(blocks)
        activations = trunk.frozen(family.pixels)
        assert len(activations) == len(family.pixels)
        assert_close(trunk.top(activations), expected, **CLOSE)
        stored = trunk.top.state_dict(keep_vars=True).values()
        trained.append(sum(tensor.numel() for tensor in stored if tensor.requires_grad))
        assert trained[-1] + sum(weight.numel() for weight in trunk.frozen.parameters()) <= total
    assert trained[0] < trained[1] < trained[2] <= trained[3] <= trained[4] == total


@pytest.mark.parametrize("blocks", [1, "all"])
def test_training_a_copy_of_the_top_changes_only_that_copy(family, blocks):
    trunk = family.cut(blocks)
    activations = trunk.frozen(family.pixels)
    before, top = trunk.top(activations).detach(), copy.deepcopy(trunk.top)
    assert not activations.requires_grad
    top(activations).sin().sum().backward()
    assert any(weight.grad is not None for weight in top.body.parameters())
    torch.optim.Adam(top.parameters(), lr=0.01).step()
    assert not torch.allclose(top(activations), before)
    assert_close(features(trunk, family.pixels), before)
    trunk.top.load_state_dict(top.state_dict())
    assert_close(trunk.top(activations), top(activations))


@torch.no_grad()
def test_it_is_the_same_after_saving_and_in_any_batch(family, tmp_path):
    family.source.save(tmp_path)
    loaded = Source.load(tmp_path)
    assert loaded.card == family.source.card
    assert torch.equal(loaded.head.weight, family.source.head.weight)
    trunk = cut(loaded, 1)
    singly = torch.cat([features(trunk, crop) for crop in family.pixels.split(1)])
    assert_close(singly, features(family.cut(1), family.pixels), **CLOSE)


@torch.no_grad()
def test_a_convolutional_one_reads_the_mean_of_a_map_of_any_shape(family):
    if (trunk := family.cut(1)).convolutional:
        maps = trunk.top.body(trunk.frozen(torch.cat([family.pixels] * 2, dim=2)))
        assert maps.shape[3] == 2 * maps.shape[2]
        mean = maps.mean(dim=(2, 3), keepdim=True)
        assert_close(trunk.top.readout(mean), trunk.top.readout(maps), **CLOSE)


@pytest.mark.parametrize(("name", "blocks"), [("clip on convnext", "all"), ("eva", 1)])
@torch.no_grad()
def test_both_parts_export_to_onnx(name, blocks, tmp_path):
    family = make(name, tmp_path / "model")
    trunk, path = family.cut(blocks), tmp_path / "model.onnx"
    whole = torch.nn.Sequential(trunk.frozen, trunk.top).eval()
    axes = ({0: torch.export.Dim.DYNAMIC},)
    torch.onnx.export(whole, (family.pixels[:2],), path, input_names=["x"], dynamic_shapes=axes)
    exported = onnxruntime.InferenceSession(path).run(None, {"x": family.pixels.numpy()})[0]
    assert_close(torch.from_numpy(exported), whole(family.pixels), **CLOSE)
