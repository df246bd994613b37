"""The peers of `gpu.py`: timm's loader at its best settings, in bfloat16 and channels-last.

Workers persist from turn to turn, JPEGs are decoded at the smallest scale that will do, and bytes
go through pinned memory to be normalised on the device.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from os2e.files import s3, storage
from os2e.parallel import THREADS, ahead, chunks

from random_models import EVENTS

_PIECE = 32
"""Workers make a batch in pieces, so that a short run does not wait long for its first."""


def opened(location: str, side: int) -> Image.Image:
    image = Image.open(io.BytesIO(storage.read(location, at_most=2**30)))
    image.draft("RGB", (side, side))
    return image if image.mode == "RGB" else image.convert("RGB")


def shrunk_copies(files: Sequence[str], folder: Path, side: int) -> list[str]:
    """What a user who knows that decoding is the bottleneck would train from."""

    def write(file: str) -> str:
        image, copy = opened(file, side), str(folder / Path(file).name)
        size = [round(each * side / min(image.size)) for each in image.size]
        image.resize(size, Image.Resampling.BICUBIC).save(copy, quality=90)
        return copy

    folder.mkdir()
    return list(ahead(write, files))


class _Photos(Dataset):
    def __init__(self, files: Sequence[str], side: int) -> None:
        self.files, self.side, self.transform = files, side, None

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, place: int) -> tuple[object, int]:
        return self.transform(opened(self.files[place], self.side)), place % EVENTS


def training_batches(
    files: Sequence[str], side: int, batch: int, device: torch.device
) -> Callable[[], Iterator[tuple[Tensor, Tensor]]]:
    """Random resized crops and flips. List the files once an epoch, so that no worker restarts."""
    s3._client.cache_clear()  # a forked worker must not share its connections
    piece = min(_PIECE, batch)
    loader = timm.data.create_loader(
        _Photos(files, side), (3, 224, 224), piece, is_training=True, scale=(0.25, 1),
        color_jitter=None, interpolation="bicubic", device=device, pin_memory=device.type == "cuda",
        num_workers=THREADS * (2 if storage.in_s3(files[0]) else 1),
    )  # fmt: skip
    return lambda: (
        tuple(map(torch.cat, zip(*some, strict=True))) for some in chunks(loader, batch // piece)
    )


def _network(architecture: str, device: torch.device) -> torch.nn.Module:
    network = timm.create_model(architecture, num_classes=EVENTS)
    return network.to(device, memory_format=torch.channels_last)


def _autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu")


def training(architecture: str, batches: Callable, device: torch.device) -> Callable[[], None]:
    network = _network(architecture, device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)

    def work() -> None:
        for images, labels in batches():
            with _autocast(device):
                logits = network(images.contiguous(memory_format=torch.channels_last))
            F.cross_entropy(logits.float(), labels).backward()
            optimizer.step()
            optimizer.zero_grad()

    return work


def paper_crops(file: str) -> list[np.ndarray]:
    """For one network, the paper's nine crops of each of six views: (54, 224, 224, 3)."""
    image, crops = opened(file, 512), []
    for size in (256, 384, 512):
        for width, height in ([round(s * size / min(image.size)) for s in image.size], [size] * 2):
            resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
            tops, lefts = ((0, (side - 224) // 2, side - 224) for side in (height, width))
            crops += [resized[y : y + 224, x : x + 224] for y in tops for x in lefts]
    return [np.stack(crops)]


def centre_and_square(file: str) -> list[np.ndarray]:
    """For two networks, the centre crop and the whole photo squeezed: each (1, 224, 224, 3)."""
    image = opened(file, 224)
    (width, height), side = image.size, min(image.size)
    centre = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    resize = partial(image.resize, (224, 224), Image.Resampling.BICUBIC)
    return [np.asarray(resize(box))[None] for box in (centre, None)]


def _collated(crops: Callable, files: list[str]) -> list[Tensor]:
    return [torch.from_numpy(np.concatenate(each)) for each in zip(*map(crops, files), strict=True)]


def prediction(
    architectures: Sequence[str], crops: Callable, files: Sequence[str], device: torch.device
) -> Callable[[], None]:
    """Each network's mean probabilities over its crops, about 256 crops to a pass."""
    networks = [_network(each, device).eval() for each in architectures]
    count = len(crops(files[0])[0])
    piece = max(_PIECE // count, 1)
    loader = DataLoader(
        files, piece, collate_fn=partial(_collated, crops), num_workers=THREADS,
        persistent_workers=True, pin_memory=device.type == "cuda",
    )  # fmt: skip

    @torch.inference_mode()
    def work() -> None:
        found = []
        for some in chunks(loader, 256 // (piece * count)):
            for network, pieces in zip(networks, zip(*some, strict=True), strict=True):
                pixels = torch.cat([each.to(device, non_blocking=True) for each in pieces])
                with _autocast(device):
                    logits = network(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
                found.append(logits.float().softmax(dim=1).view(-1, count, EVENTS).mean(dim=1))
        torch.cat(found).cpu()

    return work
