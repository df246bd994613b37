"""Cut a source network into a frozen part, which runs once, and a top, which is fine-tuned."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.backbones.card import SourceCard
from os2e.backbones.graphs import split
from os2e.backbones.settings import TrainedBlocks
from os2e.backbones.sources import Source
from os2e.backbones.vit_tops import (
    ClassTokenBlock,
    LatentAttention,
    ResidualMlp,
    is_plain,
    is_plain_pool,
)

# Networks that end in a feature map and average it, so that a crop is a window of the map.
_CONVOLUTIONAL = (
    timm.models.ConvNeXt,
    timm.models.DenseNet,
    timm.models.EfficientNet,
    timm.models.MobileNetV3,
    timm.models.RegNet,
    timm.models.ResNet,
)


class Top(nn.Module):
    """Activations -> features (crops, features)."""

    def __init__(self, body: nn.Module, readout: nn.Module) -> None:
        super().__init__()
        self.body, self.readout = body, readout
        self.register_load_state_dict_post_hook(_ignore_second_copy)  # type: ignore[no-untyped-call]

    def forward(self, activations: Tensor) -> Tensor:
        """Run the trained blocks, then the pooling and whatever follows it."""
        features: Tensor = self.readout(self.body(activations))
        return features


@dataclass(frozen=True)
class Trunk:
    """A source network in two parts."""

    frozen: nn.Sequential
    """uint8 pixels (crops, height, width, 3) -> activations."""
    top: Top
    convolutional: bool
    """Whether `top.body` gives an NCHW map, any window's mean of which `top.readout` takes."""


def cut(source: Source, trained_blocks: TrainedBlocks) -> Trunk:
    """Split the source's network, which is used up, before its last `trained_blocks` blocks.

    "mlp" is all that follows a ViT's last attention. In other networks it is the last block.
    """
    network, only_mlp = source.network, trained_blocks == "mlp"
    trained_blocks = 1 if trained_blocks == "mlp" else trained_blocks
    convolutional = isinstance(network, _CONVOLUTIONAL)
    pixels = _Normalise(source.card, network, convolutional=convolutional)
    if type(network) is timm.models.ResNet:
        layers, readout = _resnet_layers(network)
    elif type(network) is timm.models.VisionTransformer:
        layers, readout = _vit_layers(network, shorten_last=trained_blocks != 0, only_mlp=only_mlp)
    elif trained_blocks == "all":
        layers, readout = [_FeaturesOf(network)], _Function(network.forward_head)
    else:
        side, rng = source.card.crop_px, torch.Generator().manual_seed(0)
        examples = pixels(torch.randint(256, (3, side, side, 3), generator=rng))
        *layers, readout = split(network, trained_blocks, examples)
        trained_blocks = 1  # they are one layer now
    at = 0 if trained_blocks == "all" else max(len(layers) - trained_blocks, 0)
    frozen = nn.Sequential(pixels, *layers[:at]).requires_grad_(False).eval()
    return Trunk(frozen, Top(nn.Sequential(*layers[at:]), readout).eval(), convolutional)


def _ignore_second_copy(top: nn.Module, keys: Any) -> None:
    """A stored top may repeat its whole network under the readout."""
    keys.unexpected_keys[:] = [
        key for key in keys.unexpected_keys if not key.startswith("readout.network.")
    ]


def _resnet_layers(resnet: Any) -> tuple[list[nn.Module], nn.Module]:
    stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool)
    blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
    return [stem, *blocks], nn.Sequential(resnet.global_pool, resnet.fc)


def _vit_layers(
    vit: Any, *, shorten_last: bool, only_mlp: bool
) -> tuple[list[nn.Module], nn.Module]:
    blocks, last, pool = list(vit.blocks), vit.blocks[-1], vit.attn_pool
    if vit.global_pool == "token" and shorten_last and is_plain(last):
        blocks[-1] = ClassTokenBlock(last)
        if only_mlp:
            blocks.append(ResidualMlp(last.norm2, last.mlp, last.ls2))
            last.norm2 = last.mlp = last.ls2 = None
    elif only_mlp and is_plain_pool(pool):
        blocks += [LatentAttention(vit.norm, pool), ResidualMlp(pool.norm, pool.mlp)]
        pool.norm = pool.mlp = None
        vit.norm, vit.attn_pool = nn.Identity(), nn.Flatten()
    pooling = {"pool_type": vit.global_pool, "num_prefix_tokens": vit.num_prefix_tokens}
    pool = vit.attn_pool or _Function(partial(timm.layers.global_pool_nlc, **pooling))
    readout = nn.Sequential(vit.norm, pool, vit.fc_norm, vit.head)
    # What is left of the network embeds the patches.
    vit.blocks = vit.norm = vit.attn_pool = vit.fc_norm = vit.head = nn.Identity()
    return [_FeaturesOf(vit), *blocks], readout


class _Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, card: SourceCard, network: Any, *, convolutional: bool) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(card.mean))
        self.register_buffer("std", 255 * torch.tensor(card.std))
        self.size = getattr(getattr(network, "patch_embed", None), "img_size", None)
        self.scale = 1.0
        if card.input_size_px and convolutional:  # which also takes whole views, of any shape
            self.scale = card.input_size_px / card.crop_px
        elif card.input_size_px:
            self.size = (card.input_size_px, card.input_size_px)

    def forward(self, pixels: Tensor) -> Tensor:
        images = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)  # channels-last
        size = tuple(self.size or (round(side * self.scale) for side in images.shape[2:]))
        return images if images.shape[2:] == size else F.interpolate(images, size, mode="bicubic")


class _FeaturesOf(nn.Module):
    """A timm model up to its pooling, as a layer."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network: Any = network

    def forward(self, images: Tensor) -> Any:
        return self.network.forward_features(images)


class _Function(nn.Module):
    """A function as a layer. Any weights that it uses belong to another layer."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function
