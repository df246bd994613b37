"""Networks with random weights, stored and bundled as a run would, with no download or tracking."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from os2e.backbones.card import SourceCard
from os2e.backbones.engine import Engine
from os2e.backbones.heads import Head
from os2e.backbones.sources import Source
from os2e.backbones.tensors import save_modules
from os2e.backbones.trunk import cut
from os2e.backbones.views import ViewSettings
from os2e.data.dataset import Dataset, Item
from os2e.features.filling import StoredFeatures, Writer, fill
from os2e.features.photos import PhotoExtractor
from os2e.features.settings import BackboneSettings, StreamFeatures
from os2e.features.store import FeatureStore
from os2e.inference.bundle import add_source
from os2e.inference.cues import EventStatistics
from os2e.inference.fusion import equal_fusion
from os2e.inference.recogniser_bundle import RecogniserManifest, Shortcuts, add_members
from os2e.inference.settings import InferenceSettings
from os2e.parallel import ahead

EVENTS, CONCEPTS = 8, 12
_CAMERAS = ((1024, 768), (1024, 683), (1024, 768), (1024, 576), (768, 1024))


def blotches(seed: int, size: tuple[int, int]) -> Image.Image:
    colours = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size)


def write_pictures(folder: Path, count: int) -> list[str]:
    """JPEGs of about 0.7 megapixels and 200 kB, as WIDER's are, in the shapes of four cameras."""

    def write(number: int) -> str:
        file = str(folder / f"{number}.jpg")
        blotches(number, _CAMERAS[number % len(_CAMERAS)]).save(file, quality=90)
        return file

    return list(ahead(write, range(count)))


def random_head(classes: int, width: int) -> Head:
    return Head(torch.randn(classes, width), torch.zeros(classes), unit=True)


@torch.no_grad()
def write_source(folder: Path, architecture: str, **arguments: object) -> Path:
    """Any batch norm gets statistics that fit pictures, so that the features vary."""
    torch.manual_seed(0)
    arguments, half = arguments | {"num_classes": 0}, (0.5, 0.5, 0.5)
    network = timm.create_model(architecture, **arguments)
    if norms := [each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
            torch.nn.init.uniform_(norm.weight, *(0.5, 1.0) if norm.weight.any() else (0.1, 0.2))
        pixels = np.stack([blotches(seed, (224, 224)) for seed in range(4)])
        network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1)
    concepts = [f"thing {number}" for number in range(CONCEPTS)]
    card = SourceCard(
        origin=architecture, licence="", architecture=architecture, arguments=arguments,
        mean=half, std=half, concepts=concepts, concept_ids=[],
    )  # fmt: skip
    folder.mkdir(parents=True)
    Source(card, network.eval(), random_head(CONCEPTS, network.num_features)).save(folder)
    return folder


def write_bundle(
    folder: Path,
    streams: Mapping[str, tuple[Path, int | str, tuple[str, ...] | None]],
    views: ViewSettings,
    *,
    pooled: bool = False,
) -> Path:
    """A fine-tuned member for each stream: (source, trained blocks, ratios). No early exit."""
    bundled = []
    for name, (source, blocks, ratios) in streams.items():
        bundled.append(add_source(folder / name, source, blocks, ratios))
        loaded, network = Source.load(source), source / "member" / "knowledge.safetensors"
        width = loaded.head.weight.shape[1]
        network.parent.mkdir(exist_ok=True)
        network.unlink(missing_ok=True)  # an earlier bundle links to it
        save_modules(network, top=cut(loaded, blocks).top, head=random_head(EVENTS, width))
        statistics, lift = EventStatistics(np.eye(EVENTS, width)), np.ones((EVENTS, CONCEPTS))
        add_members(folder / name, [network], statistics=statistics, lift=lift)
    RecogniserManifest(
        events=[f"event {number}" for number in range(EVENTS)],
        streams=bundled,
        background=None,
        short_side_px=min(views.sizes_px) if views.grid == 1 else max(views.sizes_px),
        inference=InferenceSettings(views=views),
        fusion=equal_fusion([f"{name}/knowledge" for name in streams]),
        rejection=None,
        shortcuts=Shortcuts(pooled=list(streams) * pooled),
    ).write(folder)
    return folder


def kept(*views: object, pixels_side_px: int | None = None) -> StreamFeatures:
    """The embeddings and activations of these views, and perhaps the pixels."""
    unused = BackboneSettings(trained_blocks=1, device="auto", exact=False, int8=False)
    return StreamFeatures(
        backbone=unused, views=views, activations=bool(views), pixels_side_px=pixels_side_px
    )


def filled(
    store: FeatureStore,
    streams: Mapping[str, tuple[Engine, StreamFeatures]],
    files: Iterable[str],
    least_side_px: int,
) -> tuple[StoredFeatures, list[str]]:
    """Hash the files and put their features into the store. Returns those, and the digests."""
    dataset = Dataset(items=[Item(file, location=file) for file in files]).digested()
    engines, features = ({name: pair[at] for name, pair in streams.items()} for at in (0, 1))
    extractor = PhotoExtractor(engines, features, least_side_px)
    return StoredFeatures(store, fill(Writer(store), extractor, dataset.items)), dataset.digests()
