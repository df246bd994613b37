import hashlib
import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import open_clip
import pytest
import timm
import tokenizers
import torch
import torchvision
from safetensors.torch import save_file
from torch.testing import assert_close

from os2e.backbones.files import (
    IMAGENET_CLASS_COUNTS,
    Traits,
    source_digests,
    source_files,
    source_traits,
)
from os2e.backbones.settings import SourceSettings
from os2e.backbones.sources import Source, build_source
from os2e.backbones.trunk import cut
from os2e.errors import UserError

from samples import CONCEPTS, as_input, picture, random_classifier, write_classifier, write_clip

PIXELS = np.stack([picture(seed, (224, 224)) for seed in range(3)])
pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def logits(settings, folder, blocks=1, more_names=()):
    """Through all that a run does: build, save, load and cut."""
    build_source(settings, more_names).save(folder)
    source = Source.load(folder)
    trunk = cut(source, blocks)
    return source.head(trunk.top(trunk.frozen(torch.from_numpy(PIXELS)))), source.card


@pytest.mark.parametrize("blocks", [1, 99, "all"])
def test_a_timm_classifier_gives_its_own_logits(blocks, tmp_path):
    settings, network = write_classifier(tmp_path / "model")
    ours, card = logits(settings, tmp_path, blocks)
    assert_close(ours, network(as_input(PIXELS)), atol=1e-4, rtol=1e-4)
    assert card.licence == "mit"


@pytest.mark.parametrize("architecture", ["test_vit", "test_vit2", "test_vit3"])
def test_a_vit_of_another_size_gets_resized_crops(architecture, tmp_path):
    settings, network = write_classifier(tmp_path / "model", architecture)
    resized = torch.nn.functional.interpolate(as_input(PIXELS), 160, mode="bicubic")
    assert_close(logits(settings, tmp_path, 2)[0], network(resized), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [None, "timm", "vocabulary"])
@pytest.mark.parametrize("classes", [None, "people"])
def test_the_format_follows_from_the_files(kind, classes, classifier, clip):
    plain, with_text = (
        SourceSettings(kind=kind, model=settings.model, classes=classes)
        for settings, _ in (classifier, clip)
    )
    assert source_traits(plain) == Traits(reads_text=False, has_concepts=True)
    assert build_source(plain).card.concepts == CONCEPTS
    assert source_traits(with_text) == Traits(reads_text=True, has_concepts=True)
    assert source_files(with_text)["classes"].stem == (classes or "scenes")


def test_a_folder_in_both_formats_is_a_classifier_only_if_asked(classifier, clip, tmp_path):
    for settings, _ in (classifier, clip):
        shutil.copytree(settings.model, tmp_path, dirs_exist_ok=True)
    asked = SourceSettings(kind="timm", model=str(tmp_path))
    assert not source_traits(asked).reads_text
    assert source_traits(SourceSettings(model=str(tmp_path))).reads_text
    rewrite(tmp_path / "config.json", label_names=None)
    assert source_traits(asked).reads_text


def test_classes_without_names_are_no_concepts_until_a_list_names_them(tmp_path):
    settings, _ = write_classifier(tmp_path / "model")
    rewrite(tmp_path / "model" / "config.json", label_names=None)
    assert not source_traits(settings).has_concepts
    assert build_source(settings).head.weight.shape == (0, 96)
    (tmp_path / "names.txt").write_text("\n".join(CONCEPTS))
    named = settings.model_copy(update={"classes": str(tmp_path / "names.txt")})
    assert source_traits(named).has_concepts
    assert build_source(named).card.concepts == CONCEPTS


def test_planning_knows_the_same_imagenet_subsets_as_timm():
    assert set(IMAGENET_CLASS_COUNTS) == set(timm.data.imagenet_info._NUM_CLASSES_TO_SUBSET)


def test_a_text_tower_of_another_library_is_left_out(clip, tmp_path):
    shutil.copytree(clip[0].model, tmp_path / "model")
    config = json.loads((path := tmp_path / "model" / "open_clip_config.json").read_text())
    rewrite(path, model_cfg=config["model_cfg"] | {"text_cfg": {"hf_model_name": "roberta-base"}})
    settings = SourceSettings(model=str(tmp_path / "model"), classes="scenes")
    assert source_traits(settings) == Traits(reads_text=False, has_concepts=False)
    assert logits(settings, tmp_path)[0].shape == (3, 0)


@pytest.fixture
def hub(monkeypatch, classifier):
    """A hub on which a few repositories hold the tiny classifier. Lists those that were asked."""
    asked = []

    def download(repository, name):
        asked.append(repository)
        is_there = "." in repository and "wrong" not in repository
        if not (is_there and (path := Path(classifier[0].model, name)).exists()):
            raise OSError("404")
        return str(path)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("resnet18", "timm/resnet18.a1_in1k"),
        ("resnet18.a2_in1k", "timm/resnet18.a2_in1k"),
        ("hf-hub:someone/model.v2", "someone/model.v2"),
        ("ViT-B-32:openai", "timm/vit_base_patch32_clip_224.openai"),
    ],
)
def test_short_names_lead_to_their_repositories(name, repository, hub):
    assert source_traits(SourceSettings(model=name)).has_concepts
    assert set(hub) == {repository}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("convnxt_tiny", "did you mean convnext_tiny"),
        ("resnet18.wrong_in1k", 'pretrained weights called "resnet18.wrong_in1k"; did you mean'),
        ("./models/mine", "no such folder"),
        ("someone/wrong", r'"someone/wrong" \(404\); check the name'),
    ],
)
def test_a_wrong_name_is_explained(name, cause, hub):
    with pytest.raises(UserError, match=cause):
        source_files(SourceSettings(model=name))


def test_a_folder_in_another_format_is_explained(tmp_path):
    with pytest.raises(UserError, match=r"found no open_clip_config\.json or config\.json"):
        source_files(SourceSettings(model=str(tmp_path)))
    (tmp_path / "config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(UserError, match="neither timm's nor open_clip's format"):
        source_files(SourceSettings(model=str(tmp_path)))


def test_traits_need_no_torch_and_a_stored_tower_no_open_clip(classifier, tmp_path):
    settings, _ = write_clip(tmp_path / "clip", image_size=64, timm_model_name="test_convnext")
    build_source(settings).save(tmp_path)
    script = f"""if True:
        import pathlib, sys
        from os2e.backbones.files import SourceSettings, source_traits
        for model in {[settings.model, classifier[0].model]}:
            source_traits(SourceSettings(model=model))
        assert "torch" not in sys.modules
        from os2e.backbones.trunk import Source, cut
        cut(Source.load(pathlib.Path({str(tmp_path)!r})), 1)
        assert "open_clip" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("architecture", ["test_vit", "test_convnext"])
@pytest.mark.parametrize(("size", "crop"), [(96, 224), (256, 256)])
def test_the_input_size_can_be_set(architecture, size, crop, tmp_path):
    settings, _ = write_classifier(tmp_path / "model", architecture)
    build_source(settings.model_copy(update={"input_size_px": size})).save(tmp_path)
    source = Source.load(tmp_path)
    trunk, pixels = cut(source, 1), torch.zeros(1, crop, crop, 3, dtype=torch.uint8)
    assert source.card.crop_px == crop
    assert trunk.frozen[0](pixels).shape == (1, 3, size, size)
    assert source.head(trunk.top(trunk.frozen(pixels))).shape == (1, len(CONCEPTS))


def test_a_small_convolutional_network_shrinks_whole_views_unless_its_card_has_no_size(tmp_path):
    source = build_source(write_classifier(tmp_path / "model", size=160)[0])
    view = torch.zeros(1, 448, 672, 3, dtype=torch.uint8)
    assert cut(source, 1).frozen[0](view).shape == (1, 3, 320, 480)
    sizeless = replace(source, card=source.card.model_copy(update={"input_size_px": None}))
    assert sizeless.card.crop_px == 224
    assert cut(sizeless, 1).frozen[0](view).shape == (1, 3, 448, 672)


def test_a_top_stored_with_a_second_copy_of_its_network_loads(tmp_path):
    source = build_source(write_classifier(tmp_path / "model", "test_convnext")[0])
    state = source.network.state_dict()
    twice = {f"{at}.network.{k}": v for k, v in state.items() for at in ("body.0", "readout")}
    cut(source, "all").top.load_state_dict(twice)


@pytest.mark.parametrize("blocks", [1, "all"])
def test_a_clip_tower_with_a_vocabulary_equals_open_clip(clip, blocks, tmp_path):
    settings, model = clip
    ours, card = logits(settings, tmp_path, blocks, more_names=["ski-slope", "Night_Sky"])
    assert card.concepts == ["beach", "street", "night sky", "living room", "harbour", "ski slope"]
    texts = open_clip.tokenize([f"a photo of a {name}." for name in card.concepts])
    assert_close(ours, model.get_logits(as_input(PIXELS), texts)[0], atol=1e-3, rtol=1e-3)


def test_a_siglip_tower_with_its_own_tokenizer_equals_open_clip(tmp_path):
    words = ["<unk>", "<pad>", "a", "photo", "of", "beach", "street"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(dict(zip(words, range(7), strict=True)), "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    text = {"context_length": 8, "vocab_size": 7, "width": 16, "heads": 2, "layers": 1}
    text |= {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}
    text |= {"hf_tokenizer_name": "local", "tokenizer_kwargs": {"clean": "canonicalize"}}
    vision = {
        "image_size": 160,
        "timm_model_name": "test_vit3",
        "timm_pool": "map",
        "timm_proj": "none",
    }
    config = {"embed_dim": 96, "vision_cfg": vision, "text_cfg": text}
    model = open_clip.CustomTextCLIP(**config).eval()
    save_file(model.state_dict(), tmp_path / "open_clip_model.safetensors")
    whole = {"model_cfg": config, "preprocess_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(whole))
    (tmp_path / "words.txt").write_text("beach\nstreet")

    settings = SourceSettings(
        kind="vocabulary", model=str(tmp_path), classes=str(tmp_path / "words.txt")
    )
    tokens = torch.tensor([[2, 3, 4, 2, word, 1, 1, 1] for word in (5, 6)])
    images = torch.nn.functional.interpolate(as_input(PIXELS), 160, mode="bicubic")
    assert_close(
        logits(settings, tmp_path)[0], model.get_logits(images, tokens)[0], atol=1e-3, rtol=1e-3
    )


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """A checkpoint in CSAIL's layout, with random weights standing in for theirs."""
    folder = tmp_path_factory.mktemp("places")
    network = torchvision.models.resnet18(num_classes=365).eval()
    state = {f"module.{k}": v for k, v in network.state_dict().items() if "num_batches" not in k}
    checkpoint = {"epoch": 90, "arch": "resnet18", "state_dict": state}
    torch.save(checkpoint, folder / "places.pth.tar", _use_new_zipfile_serialization=False)
    lines = [f"/s/scene_{number}/outdoor {number}" for number in range(365)]
    (folder / "categories.txt").write_text("\n".join(reversed(lines)))
    return folder, network


@pytest.fixture
def served(places):
    handler = partial(SimpleHTTPRequestHandler, directory=places[0])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SourceSettings(
            kind="places365",
            model="resnet18",
            checkpoint=f"http://127.0.0.1:{server.server_port}/places.pth.tar",
            sha256=hashlib.sha256((places[0] / "places.pth.tar").read_bytes()).hexdigest(),
            classes=f"http://127.0.0.1:{server.server_port}/categories.txt",
        )
        server.shutdown()


def test_a_places365_checkpoint_loads_from_a_url(places, served, tmp_path):
    ours, card = logits(served, tmp_path)
    inputs = as_input(PIXELS, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    assert_close(ours, places[1](inputs), atol=1e-3, rtol=1e-3)
    assert card.concepts[8] == "scene 8 outdoor"


def test_a_checkpoint_with_another_digest_is_refused(places, served):
    for checkpoint in (served.checkpoint, str(places[0] / "places.pth.tar")):
        with pytest.raises(UserError, match="its SHA-256 is"):
            source_digests(served.model_copy(update={"checkpoint": checkpoint, "sha256": "0" * 64}))


def test_a_users_checkpoint_must_fit_its_class_list_and_hold_only_tensors(tmp_path):
    network = random_classifier("test_resnet", 3)
    torch.save(network.state_dict(), tmp_path / "own.pt")
    (tmp_path / "own.txt").write_text("cake\nflag\nboat\n")
    settings = SourceSettings(
        kind="timm",
        model="test_resnet",
        checkpoint=str(tmp_path / "own.pt"),
        classes=str(tmp_path / "own.txt"),
    )
    resized = torch.nn.functional.interpolate(as_input(PIXELS), 160, mode="bicubic")
    assert_close(logits(settings, tmp_path)[0], network(resized), atol=1e-4, rtol=1e-4)

    (tmp_path / "own.txt").write_text("cake\nflag\n")
    with pytest.raises(UserError, match="does not fit test_resnet with 2 classes"):
        build_source(settings)
    torch.save(network, tmp_path / "own.pt")
    with pytest.raises(UserError, match="plain tensors"):
        build_source(settings)
