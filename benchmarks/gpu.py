"""Photos a second on a GPU, beside timm with a DataLoader, bfloat16 and channels-last.

    python benchmarks/gpu.py [--model resnet50] [--photos 1024] [--batch 64] [--device cuda]

It needs neither KFP, MLflow nor a download: the weights are random and the pictures are blotches,
so it says nothing about accuracy. `make gpu-kit` fetches the libraries that a machine with only
torch and timm lacks.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path += [str(Path(__file__).resolve().parents[1] / name) for name in ("", ".gpu-kit")]

import numpy as np
import timm
import torch
from PIL import Image

from os2e.backbones.card import SourceCard
from os2e.backbones.devices import crops_per_pass
from os2e.backbones.engine import Engine, Readout
from os2e.backbones.heads import Head
from os2e.backbones.sources import Source
from os2e.backbones.views import CENTRE_CROP, PAPER_VIEWS
from os2e.data.dataset import Dataset, Item
from os2e.data.settings import PhotoSettings
from os2e.features.filling import StoredFeatures, Writer, fill
from os2e.features.photos import PhotoExtractor
from os2e.features.settings import BackboneSettings, StreamFeatures
from os2e.features.store import FeatureStore
from os2e.features.stored_photos import StoredPhotos
from os2e.media.decoding import decode
from os2e.parallel import ahead
from os2e.transfer.crops import cached_crops, random_crops
from os2e.transfer.settings import TrainingSettings
from os2e.transfer.training import Examples, finetune

from command import home

EVENTS, EPOCHS = 8, 4
STREAM = "objects"


def engine_of(model: str, blocks: int | str, device: torch.device) -> tuple[Engine, Head]:
    network, half = timm.create_model(model, num_classes=0).eval(), (0.5, 0.5, 0.5)
    card = SourceCard(
        origin="", licence="", architecture=model, arguments={}, mean=half, std=half,
        concepts=[], concept_ids=[],
    )  # fmt: skip
    head = Head(0.01 * torch.randn(EVENTS, network.num_features), torch.zeros(EVENTS), unit=True)
    return Engine(Source(card, network, head), blocks, device), head.to(device)


def plain_crops(file: str, ratios: tuple[str, ...]) -> np.ndarray:
    """The paper's nine crops at each of three sizes: uint8 (crops, 224, 224, 3)."""
    image, crops = Image.open(file).convert("RGB"), []
    for ratio in ratios:
        for size in (256, 384, 512):
            scaled = [round(side * size / min(image.size)) for side in image.size]
            width, height = scaled if ratio == "keep" else (size, size)
            resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
            for y in (0, (height - 224) // 2, height - 224):
                crops += [
                    resized[y : y + 224, x : x + 224] for x in (0, (width - 224) // 2, width - 224)
                ]
    return np.stack(crops)


def stored_photos(engine: Engine, files: list[str], blocks: int | str) -> StoredPhotos:
    """Fill the home's store: with the pixels if all blocks are trained, else with activations."""
    cached, store = blocks != "all", FeatureStore()
    backbone = BackboneSettings(trained_blocks=blocks, device="auto", exact=False, int8=False)
    kept = StreamFeatures(
        backbone=backbone,
        views=[CENTRE_CROP] * cached,
        activations=cached,
        pixels_side_px=None if cached else 256,
    )
    extractor = PhotoExtractor({STREAM: engine}, {STREAM: kept}, PhotoSettings().short_side_px)
    dataset = Dataset(items=[Item(file, location=file) for file in files]).digested()
    references = fill(Writer(store), extractor, dataset.items)
    return StoredPhotos(StoredFeatures(store, references), STREAM, dataset.digests())


def os2e_training(
    model: str, device: torch.device, files: list[str], batch: int, blocks: int | str
) -> None:
    """Hashing the photos and filling an empty feature store are part of the time."""
    (engine, head), rows = engine_of(model, blocks, device), np.arange(len(files))
    with home(fresh=True):
        photos = stored_photos(engine, files, blocks)
        crops = random_crops(engine, photos)
        if blocks != "all":
            crops = cached_crops(engine, photos, [CENTRE_CROP])
        examples = Examples(crops, rows, rows % EVENTS)
        settings = TrainingSettings(epochs=EPOCHS, batch_size=batch)
        finetune(engine.top, head, examples, None, settings, learning_rate=1e-4, seed=0)


def os2e_prediction(model: str, device: torch.device, files: list[str]) -> None:
    (engine, head), size = engine_of(model, 1, device), crops_per_pass(device)
    for start in range(0, len(files), size):
        photos = list(ahead(lambda file: decode(file, 512), files[start : start + size]))
        engine.pooling().read(
            photos, PAPER_VIEWS.all, {"": Readout(engine.top, head.probabilities)}
        )


def _loader(files: list[str], collate: Callable, size: int, **options: bool) -> object:
    workers = min(os.cpu_count(), 16)
    return torch.utils.data.DataLoader(
        files, size, collate_fn=collate, num_workers=workers, persistent_workers=True,
        pin_memory=torch.cuda.is_available(), **options,
    )  # fmt: skip


def _augmented(prepare: Callable, files: list[str]) -> torch.Tensor:
    return torch.stack([prepare(Image.open(file)) for file in files])


def _cropped(files: list[str]) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([plain_crops(f, ("keep", "square")) for f in files]))


def timm_training(model: str, device: torch.device, files: list[str], batch: int) -> None:
    network = timm.create_model(model, num_classes=EVENTS)
    optimizer = torch.optim.AdamW(
        network.to(device, memory_format=torch.channels_last).parameters()
    )
    prepare = timm.data.create_transform(224, is_training=True, color_jitter=None)
    loader = _loader(files, partial(_augmented, prepare), batch, shuffle=True)
    for images in (each for _ in range(EPOCHS) for each in loader):
        images = images.to(device, non_blocking=True, memory_format=torch.channels_last)
        labels = torch.arange(len(images), device=device) % EVENTS
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu"):
            torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def timm_prediction(model: str, device: torch.device, files: list[str]) -> None:
    network = timm.create_model(model, num_classes=EVENTS).eval()
    network.to(device, memory_format=torch.channels_last)
    for crops in _loader(files, _cropped, 4):
        images = crops.to(device, non_blocking=True).permute(0, 3, 1, 2) / 127.5 - 1
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu"):
            network(images).softmax(dim=1).view(-1, 54, EVENTS).mean(dim=1).cpu()


def race(contenders: dict[str, Callable], photos: int, *arguments: object) -> None:
    """Four turns each, of which the first only warms up. The last contender is the peer."""
    seconds = {name: [] for name in contenders}
    for _ in range(4):
        for name, work in contenders.items():
            start = time.perf_counter()
            work(*arguments)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    peer = np.array(list(seconds.values())[-1][1:])
    for name, (_, *times) in seconds.items():
        rate, ratio = photos / statistics.median(times), np.median(peer / times)
        print(f"{name:36} {rate:8.1f} photos/s  {ratio:5.1f}×", flush=True)


def main(model: str, photos: int, batch: int, device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("there is no GPU here; --device cpu tries the script itself")
    with TemporaryDirectory() as scratch:
        files = [f"{scratch}/{number}.jpg" for number in range(photos)]
        for number, file in enumerate(files):
            blotches = np.random.default_rng(number).integers(0, 256, (48, 64, 3), dtype=np.uint8)
            Image.fromarray(blotches).resize((1024, 768)).save(file, quality=90)
        trainers = {
            "training: os2e, last block, cached": partial(os2e_training, blocks=1),
            "training: os2e, all blocks": partial(os2e_training, blocks="all"),
            "training: timm": timm_training,
        }
        race(trainers, EPOCHS * photos, model, torch.device(device), files, batch)
        predictors = {"six views: os2e": os2e_prediction, "54 crops: timm": timm_prediction}
        race(predictors, photos // 2, model, torch.device(device), files[: photos // 2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--model", default="resnet50", help="a ResNet of timm")
    parser.add_argument("--photos", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--device", default="cuda")
    main(**vars(parser.parse_args()))
