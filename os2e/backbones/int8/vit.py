"""The frozen blocks of a ViT as an OpenVINO graph with 8-bit matrix products.

Inputs behind a layer norm have fixed ranges. The others have a few tokens with values many times
the rest, so each token is scaled by itself: one range for them all distorts the features.
"""

import operator
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from os2e.backbones.int8.runtime import Compiled, openvino
from os2e.backbones.vit_tops import is_plain

Node = Any
"""A value in an OpenVINO graph."""
Ranges = Mapping[nn.Module, Tensor]
"""Each channel of a linear layer's input: (least and greatest, channels)."""

_TOKENS_PER_PASS = 200
"""Enough to pay for reading the weights, and few enough to stay in the CPU's caches."""
_SMOOTHING = 0.75
"""How much of the spread between channels moves from the inputs into the weights."""
_HIDDEN_ZERO, _GELU_FLOOR = 24, 0.28
"""The byte that stands for 0 in the MLP, and how far below 0 its activations reach."""
_ACTIVATIONS: dict[type, Callable[[Any, Node], Node]] = {
    nn.GELU: lambda ops, x: ops.gelu(x, "erf"),
    timm.layers.GELU: lambda ops, x: ops.gelu(x, "erf"),
    timm.layers.GELUTanh: lambda ops, x: ops.gelu(x, "tanh"),
    timm.layers.activations.QuickGELU: lambda ops, x: ops.swish(x, _array(1.702)),
}


def usual_blocks(frozen: Any) -> list[Any]:
    """The ordinary ViT blocks that follow the patch embedding of a frozen part, if any."""
    blocks = list(takewhile(_is_usual, frozen[2:]))
    return blocks if blocks and _embeds_plainly(frozen[1].network) else []


def _is_usual(block: Any) -> bool:
    return (
        is_plain(block)
        and type(block.mlp) is timm.layers.Mlp
        and type(block.mlp.act) in _ACTIVATIONS
        and isinstance(block.norm1, nn.LayerNorm)
        and all(isinstance(part, nn.Identity) for part in (block.ls1, block.ls2, block.mlp.norm))
        and all(
            m.bias is not None for m in block.modules() if isinstance(m, nn.Linear | nn.LayerNorm)
        )
    )


def _embeds_plainly(vit: Any) -> bool:
    return (
        type(vit.patch_embed) is timm.layers.PatchEmbed
        and isinstance(vit.patch_embed.norm, nn.Identity)
        and not any(map(operator.mod, vit.patch_embed.img_size, vit.patch_embed.patch_size))
    )


def watched(frozen: Any) -> list[nn.Module]:
    """The layers that get fixed ranges."""
    return [layer for block in usual_blocks(frozen) for layer in (block.attn.qkv, block.mlp.fc1)]


def in_int8(frozen: Any, ranges: Ranges) -> nn.Module:
    """A stand-in for a frozen part that has `usual_blocks`. Later layers stay as they are."""
    normalise, vit, blocks = frozen[0], frozen[1].network, usual_blocks(frozen)
    graph, count = _Graph(ranges), vit.patch_embed.num_patches + vit.num_prefix_tokens
    shape = [max(_TOKENS_PER_PASS // count, 1), *normalise.size, 3]
    pixels = graph.ops.parameter(shape, np.uint8)
    tokens = graph.embedded(pixels, normalise, vit)
    for block in blocks:
        tokens = graph.block(tokens, block)
    # A result in float32 would keep the whole residual stream out of bfloat16, and cost 5%.
    compiled = Compiled(openvino().Model([graph.ops.convert(tokens, "bf16")], [pixels]))
    return nn.Sequential(_Resize(normalise.size), compiled, *frozen[2 + len(blocks) :])


class _Resize(nn.Module):
    """uint8 (crops, height, width, 3), at the size that the network takes."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self._size = tuple(size)

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.shape[1:3] == self._size:
            return pixels
        images = nn.functional.interpolate(pixels.movedim(3, 1), self._size, mode="bicubic")
        return images.movedim(1, 3)


class _Graph:
    """Writes timm's layers in OpenVINO's operations. Tokens are (crops, tokens, width)."""

    def __init__(self, ranges: Ranges) -> None:
        self.ops, self._ranges = openvino().opset15, ranges

    def embedded(self, pixels: Node, normalise: Any, vit: Any) -> Node:
        ops, conv = self.ops, vit.patch_embed.proj
        (down, across), (height, width) = vit.patch_embed.grid_size, conv.kernel_size
        tiles = ops.reshape(pixels, [0, down, height, across, 3 * width], True)
        tiles = ops.reshape(ops.transpose(tiles, [0, 1, 3, 2, 4]), [0, down * across, -1], True)
        centred = ops.convert(tiles, "f32") - _array(normalise.mean.repeat(height * width))
        weight = (conv.weight.movedim(1, 3) / normalise.std).flatten(1)
        patches = ops.matmul(centred, _array(weight), False, True)
        grid = (down, across) if vit.dynamic_img_size else (down * across,)
        blank = torch.zeros(1, *grid, vit.embed_dim)
        # The class token and the positions are what the network makes of blank patches.
        offsets = vit._pos_embed(blank if conv.bias is None else blank + conv.bias)
        tokens = ops.pad(patches, [0, vit.num_prefix_tokens, 0], [0, 0, 0], "constant")
        tokens = tokens + _array(offsets)
        if isinstance(norm := vit.norm_pre, nn.LayerNorm):
            return self._normed(tokens, norm.weight, norm.bias, norm.eps)
        return tokens

    def block(self, tokens: Node, block: Any) -> Node:
        ops, attention = self.ops, block.attn
        qkv = self._smoothed(tokens, block.norm1, attention.qkv)
        query, key, value = (
            ops.transpose(ops.reshape(part, [0, 0, attention.num_heads, -1], True), [0, 2, 1, 3])
            for part in ops.split(qkv, 2, 3).outputs()
        )
        mixed = ops.scaled_dot_product_attention(query, key, value)
        mixed = ops.reshape(ops.transpose(mixed, [0, 2, 1, 3]), [0, 0, -1], True)
        steps = ops.reduce_max(ops.absolute(mixed), -1, True) / _array(127) + _array(1e-8)
        tokens = tokens + self._per_token(mixed, steps, attention.proj, zero=128)

        widened = self._smoothed(tokens, block.norm2, block.mlp.fc1)
        hidden = _ACTIVATIONS[type(block.mlp.act)](ops, widened)
        steps = ops.reduce_max(hidden, -1, True) / _array(255 - _HIDDEN_ZERO)
        steps = ops.maximum(steps, _array(_GELU_FLOOR / _HIDDEN_ZERO))
        return tokens + self._per_token(hidden, steps, block.mlp.fc2, zero=_HIDDEN_ZERO)

    def _smoothed(self, tokens: Node, norm: Any, layer: Any) -> Node:
        """A layer norm that fits each channel into a byte, and the layer after it (SmoothQuant)."""
        low, high = self._ranges[layer]
        middle, reach = (low + high) / 2, ((high - low) / 2).clamp(min=1e-3)
        largest = layer.weight.abs().amax(dim=0).clamp(min=1e-6)
        steps = reach**_SMOOTHING / largest ** (1 - _SMOOTHING)
        steps *= (reach / steps).max() / 127
        inputs = self._normed(tokens, norm.weight / steps, (norm.bias - middle) / steps, norm.eps)
        product = self._product(inputs, layer.weight * steps, zero=128)
        return product + _array(layer.bias + layer.weight @ middle)

    def _per_token(self, tokens: Node, steps: Node, layer: Any, *, zero: int) -> Node:
        """A linear layer on tokens that are each counted in their own `steps`."""
        inputs = tokens * self.ops.power(steps, _array(-1))
        return self._product(inputs, layer.weight, zero=zero) * steps + _array(layer.bias)

    def _product(self, inputs: Node, weight: Tensor, *, zero: int) -> Node:
        """Inputs are rounded to the integers from -`zero` to 255 - `zero`."""
        ops, limits = self.ops, (_array(-zero), _array(255 - zero))
        scales = weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 127
        integers = ops.constant((weight / scales).round_().to(torch.int8).numpy())
        weights = ops.convert(integers, "f32") * _array(scales)
        return ops.matmul(ops.fake_quantize(inputs, *limits, *limits, 256), weights, False, True)

    def _normed(self, tokens: Node, weight: Tensor, bias: Tensor | None, eps: float) -> Node:
        normed = self.ops.mvn(tokens, [-1], True, eps, "inside_sqrt") * _array(weight)
        return normed if bias is None else normed + _array(bias)


def _array(values: Tensor | float) -> Any:
    return torch.as_tensor(values, dtype=torch.float32).detach().contiguous().numpy()
