"""Pictures and small real networks for the tests. Nothing here needs a download."""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from os2e.backbones.settings import SourceSettings

CONCEPTS = [f"thing {number}" for number in range(12)]
SHARED = Path(__file__).parents[2] / "shared" / "data"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the real data in ../shared/data/{name}")
    return SHARED / name


def picture(seed, size=(96, 64)):
    """Smooth blotches, unlike those of any other seed."""
    blotches = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def flat_png(side, *, transparent=False):
    """A few kilobytes, however large: a palette of two colours, the first filling the left half."""
    packer, row = zlib.compressobj(), bytes(1 + side // 16) + b"\xff" * (side // 16)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", side, side, 1, 3, 0, 0, 0),
        b"PLTE": bytes([200, 0, 0, 0, 0, 200]),
        **({b"tRNS": b"\0"} if transparent else {}),
        b"IDAT": b"".join(packer.compress(row) for _ in range(side)) + packer.flush(),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )


def write_photos(root, paths, first_seed=0):
    for seed, path in enumerate(paths, start=first_seed):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(encoded(picture(seed)))
    return root


def numbered(folders, count):
    return [f"{folder}/{number}.jpg" for folder in folders for number in range(count)]


def random_classifier(architecture, classes, **arguments):
    """Random weights, with batch-norm statistics that fit pictures, so that features vary."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=classes, **arguments)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.5, 1.0)
    size = (arguments.get("img_size", network.pretrained_cfg["input_size"][1]),) * 2
    pixels = np.stack([picture(seed, size) for seed in range(8)])
    with torch.no_grad():
        network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1)
    return network.eval()


def write_classifier(
    folder, architecture="test_resnet", *, classes=CONCEPTS, size=None, **arguments
):
    """A timm model in the layout that the hub uses. Returns its settings and the model.

    Its input is of 224 pixels, unless `size` or the architecture says otherwise.
    """
    folder.mkdir(parents=True)
    network = random_classifier(architecture, len(classes), **arguments)
    save_file(network.state_dict(), folder / "model.safetensors")
    inputs = {"mean": [0.5] * 3, "std": [0.5] * 3}
    if size or not network.pretrained_cfg["fixed_input_size"]:
        inputs["input_size"] = [3, size or 224, size or 224]
    config = {
        "architecture": architecture,
        "model_args": arguments,
        "num_classes": len(classes),
        "label_names": classes,
        "pretrained_cfg": inputs,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    return SourceSettings(kind="timm", model=str(folder)), network


def write_clip(folder, **vision):
    """A CLIP model in open_clip's layout. Returns its settings and the model.

    `vision` describes another image tower than the small ViT.
    """
    folder.mkdir(parents=True)
    config = {
        "embed_dim": 32,
        "quick_gelu": True,
        "vision_cfg": vision or {"image_size": 224, "layers": 3, "width": 128, "patch_size": 32},
        "text_cfg": {
            "context_length": 77,
            "vocab_size": 49408,
            "width": 16,
            "heads": 2,
            "layers": 1,
        },
    }
    torch.manual_seed(0)
    model = open_clip.CLIP(**config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("in_proj_bias"):
                parameter.normal_(std=0.2)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    whole = {"model_cfg": config, "preprocess_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    (folder / "open_clip_config.json").write_text(json.dumps(whole))
    (folder / "places.txt").write_text("beach\nstreet\nnight sky\nliving room\nharbour\n")
    settings = SourceSettings(
        kind="vocabulary", model=str(folder), classes=str(folder / "places.txt")
    )
    return settings, model


def as_input(pixels, mean=0.5, std=0.5):
    """uint8 (crops, height, width, 3) as a network takes it."""
    scaled = (torch.from_numpy(np.array(pixels)) / 255 - torch.tensor(mean)) / torch.tensor(std)
    return scaled.permute(0, 3, 1, 2)
