import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import open_clip
import pytest
import tokenizers
import torch
import torchvision
from safetensors.torch import save_file
from torch.testing import assert_close

from os2e.errors import UserError
from os2e.networks.files import source_digests
from os2e.networks.settings import SourceSettings
from os2e.networks.sources import Source, build_source
from os2e.networks.trunk import cut

from samples import as_input, picture, random_classifier, write_classifier

PIXELS = np.stack([picture(seed, (224, 224)) for seed in range(3)])
pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def logits(settings, folder, blocks=1, more_names=()):
    """Through all that a run does: build, save, load and cut."""
    build_source(settings, more_names).save(folder)
    source = Source.load(folder)
    trunk = cut(source, blocks)
    return source.head(trunk.top(trunk.frozen(torch.from_numpy(PIXELS)))), source.card


@pytest.mark.parametrize(
    ("architecture", "blocks"),
    [("test_resnet", 1), ("test_resnet", 99), ("test_resnet", "all"), ("test_convnext", "all")],
)
def test_a_timm_classifier_gives_its_own_logits(architecture, blocks, tmp_path):
    settings, network = write_classifier(tmp_path / "model", architecture)
    ours, card = logits(settings, tmp_path, blocks)
    assert_close(ours, network(as_input(PIXELS)), atol=1e-4, rtol=1e-4)
    assert card.licence == "mit"


@pytest.mark.parametrize("architecture", ["test_vit", "test_vit2", "test_vit3"])
def test_a_vit_of_another_size_gets_resized_crops(architecture, tmp_path):
    settings, network = write_classifier(tmp_path / "model", architecture)
    resized = torch.nn.functional.interpolate(as_input(PIXELS), 160, mode="bicubic")
    assert_close(logits(settings, tmp_path, 2)[0], network(resized), atol=1e-4, rtol=1e-4)


def test_other_architectures_are_trained_whole_or_refused(tmp_path):
    settings, _ = write_classifier(tmp_path / "model", "test_convnext")
    with pytest.raises(UserError, match="trained_blocks to all"):
        cut(build_source(settings), 1)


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
    assert_close(logits(settings, tmp_path)[0], network(as_input(PIXELS)), atol=1e-4, rtol=1e-4)

    (tmp_path / "own.txt").write_text("cake\nflag\n")
    with pytest.raises(UserError, match="does not fit test_resnet with 2 classes"):
        build_source(settings)
    torch.save(network, tmp_path / "own.pt")
    with pytest.raises(UserError, match="plain tensors"):
        build_source(settings)
