"""What a user would try instead: a frozen network on one crop, and a logistic regression."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import open_clip
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV

from os2e.backbones.files import source_files
from os2e.backbones.settings import SourceSettings
from os2e.backbones.text import TextTower

CLIP = "CLIP ViT-B/32"
Embed = Callable[[list[str]], np.ndarray]


@torch.no_grad()
def _embedded(network: Callable, prepare: Callable, files: list[str]) -> np.ndarray:
    batches = (files[start : start + 32] for start in range(0, len(files), 32))
    inputs = (torch.stack([prepare(Image.open(f).convert("RGB")) for f in b]) for b in batches)
    return F.normalize(torch.cat([network(batch) for batch in inputs])).numpy()


def _classifier(name: str) -> Embed:
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return partial(_embedded, network, prepare)


def _image_tower(*name: str) -> Embed:
    network, _, prepare = open_clip.create_model_and_transforms(*name)
    return partial(_embedded, network.eval().encode_image, prepare)


NETWORKS: dict[str, Callable[[], Embed]] = {
    "ResNet-18": partial(_classifier, "resnet18.a1_in1k"),
    "ResNet-50": partial(_classifier, "resnet50.a1_in1k"),
    "SigLIP 2 B/16": partial(_image_tower, "hf-hub:timm/ViT-B-16-SigLIP2"),
    CLIP: partial(_image_tower, "ViT-B-32-quickgelu", "openai"),
}
TEXT_TOWERS = {
    CLIP: "timm/vit_base_patch32_clip_224.openai",
    "SigLIP 2 B/16": "timm/ViT-B-16-SigLIP2",
}


def fit_probe(features: np.ndarray, labels: np.ndarray, **options: object) -> LogisticRegressionCV:
    """C comes from 3-fold cross-validation."""
    probe = LogisticRegressionCV(
        Cs=[1, 10, 100, 1000], cv=3, max_iter=1000, l1_ratios=(0,), scoring="balanced_accuracy",
        use_legacy_attributes=False, **options,
    )  # fmt: skip
    return probe.fit(features, labels)


def zero_shot(network: str, events: list[str], features: np.ndarray) -> np.ndarray:
    """Scores from one sentence an event: (photos, events)."""
    source = SourceSettings(kind="vocabulary", model=TEXT_TOWERS[network], classes="scenes")
    names = (re.sub(r"^\d+[\W_]+|[_-]+", " ", event).strip().lower() for event in events)
    weights = TextTower(source_files(source)).classifier([[f"a photo of {n}."] for n in names])
    return features @ weights.numpy().T
