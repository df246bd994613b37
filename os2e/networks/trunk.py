"""Cut a source network into a frozen part, which runs once, and a top, which is fine-tuned."""

from dataclasses import dataclass
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.errors import UserError
from os2e.networks.card import SourceCard
from os2e.networks.class_token import class_token_only
from os2e.networks.settings import TrainedBlocks
from os2e.networks.sources import Source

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

    def forward(self, activations: Tensor) -> Tensor:
        features: Tensor = self.readout(self.body(activations))
        return features


@dataclass(frozen=True)
class Trunk:
    frozen: nn.Sequential
    """uint8 pixels (crops, height, width, 3) -> activations."""
    top: Top
    convolutional: bool


def cut(source: Source, trained_blocks: TrainedBlocks) -> Trunk:
    """Split the source's network, which is used up, before its last `trained_blocks` blocks."""
    network = source.network
    pixels = _Normalise(source.card, network)
    convolutional = isinstance(network, _CONVOLUTIONAL)
    if type(network) is timm.models.ResNet:
        layers, readout = _resnet_layers(network)
    elif type(network) is timm.models.VisionTransformer:
        layers, readout = _vit_layers(network, shorten_last=trained_blocks != 0)
    elif trained_blocks == "all":
        layers, readout = [_Call(network, "forward_features")], _Call(network, "forward_head")
    else:
        raise UserError(
            f"only ResNets and ViTs can be trained in part, not {source.card.architecture}; "
            "set the stream's trained_blocks to all"
        )
    at = 0 if trained_blocks == "all" else max(len(layers) - trained_blocks, 0)
    frozen = nn.Sequential(pixels, *layers[:at]).requires_grad_(False).eval()
    return Trunk(frozen, Top(nn.Sequential(*layers[at:]), readout).eval(), convolutional)


def _resnet_layers(resnet: Any) -> tuple[list[nn.Module], nn.Module]:
    stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool)
    blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
    return [stem, *blocks], resnet.global_pool


def _vit_layers(vit: Any, *, shorten_last: bool) -> tuple[list[nn.Module], nn.Module]:
    blocks = list(vit.blocks)
    if vit.global_pool == "token" and shorten_last:
        blocks[-1] = class_token_only(blocks[-1])
    pool = vit.attn_pool or _PoolTokens(vit.global_pool, vit.num_prefix_tokens)
    readout = nn.Sequential(vit.norm, pool, vit.fc_norm, vit.head)
    # What is left of the network embeds the patches.
    vit.blocks = vit.norm = vit.attn_pool = vit.fc_norm = vit.head = nn.Identity()
    return [_Call(vit, "forward_features"), *blocks], readout


class _Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, card: SourceCard, network: Any) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(card.mean))
        self.register_buffer("std", 255 * torch.tensor(card.std))
        self.size = getattr(getattr(network, "patch_embed", None), "img_size", None)

    def forward(self, pixels: Tensor) -> Tensor:
        images = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)  # channels-last
        if self.size and tuple(images.shape[2:]) != tuple(self.size):
            return F.interpolate(images, self.size, mode="bicubic")
        return images


class _Call(nn.Module):
    """One method of a timm model, as a layer."""

    def __init__(self, network: nn.Module, method: str) -> None:
        super().__init__()
        self.network, self.method = network, method

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = getattr(self.network, self.method)(inputs)
        return outputs


class _PoolTokens(nn.Module):
    def __init__(self, kind: str, prefix_tokens: int) -> None:
        super().__init__()
        self.kind, self.prefix_tokens = kind, prefix_tokens

    def forward(self, tokens: Tensor) -> Tensor:
        pooled: Tensor = timm.layers.global_pool_nlc(tokens, self.kind, self.prefix_tokens)
        return pooled
