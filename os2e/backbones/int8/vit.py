"""The frozen blocks of a ViT in 8 bits."""

import copy
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.backbones.class_token import is_plain
from os2e.backbones.int8.kernels import Linear, Ranges, as_bytes, rounded

HEADROOM = 2.0
"""Photos drive some channels about twice as far as synthetic pictures do."""
_TOKENS_PER_PASS = 1600
"""So that a pass's activations stay in the CPU's caches."""
_SMOOTHING = 0.75
"""How much of the spread between channels moves from the inputs into the weights."""
_HIDDEN_ZERO, _GELU_FLOOR = 24, 0.28
"""The byte that stands for 0 in the MLP, and how far below 0 its activations reach."""
_ACTIVATIONS = {  # oneDNN's function f, and the k in f(k x) / k
    nn.GELU: (("gelu", "none"), 1.0),
    timm.layers.GELU: (("gelu", "none"), 1.0),
    timm.layers.GELUTanh: (("gelu", "tanh"), 1.0),
    timm.layers.activations.QuickGELU: (("swish", ""), 1.702),
}


def supports(frozen: Any) -> bool:
    """Whether these are a ViT's patch embedding and ordinary blocks."""
    return (
        len(frozen) > 2
        and all(map(_is_usual, frozen[2:]))
        and type(frozen[1].network.patch_embed) is timm.layers.PatchEmbed
    )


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


def watched(frozen: Any) -> list[nn.Module]:
    """The layers that get fixed ranges. Attention's output depends too much on the picture."""
    return [layer for block in frozen[2:] for layer in (block.attn.qkv, block.mlp.fc1)]


class Int8Vit(nn.Module):
    """Stands in for a frozen part that `supports` accepts."""

    def __init__(self, frozen: Any, ranges: Ranges) -> None:
        super().__init__()
        normalise, embed, *blocks = frozen
        self.embed, self._size = copy.deepcopy(embed), tuple(normalise.size)
        patches = self.embed.network.patch_embed
        patches.proj = _Patches(patches.proj, normalise)
        self.blocks = nn.Sequential(*(_Block(block, ranges) for block in blocks))

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 (crops, height, width, 3) -> float32 tokens."""
        images = pixels.movedim(3, 1)
        if images.shape[2:] != self._size:
            images = F.interpolate(images, self._size, mode="bicubic")
        tokens = self.embed(images)
        passes = tokens.split(max(1, _TOKENS_PER_PASS // tokens.shape[1]))
        return torch.cat([self.blocks(part) for part in passes])


class _Patches(nn.Module):
    """Pixels are bytes already, so the normalisation moves into the patches' convolution.

    Rounding these weights would cost more than all the others, so what it drops is added back.
    """

    def __init__(self, conv: Any, normalise: Any) -> None:
        super().__init__()
        self._down, self._across = conv.kernel_size
        weight = conv.weight.movedim(1, 3) / normalise.std
        shift = (weight * (128 - normalise.mean)).sum(dim=(1, 2, 3))
        bias = 0 * shift if conv.bias is None else conv.bias
        steps, scales = rounded(weight := weight.flatten(1))
        self._coarse = Linear(weight, shift, zero=128)
        self._fine = Linear(weight - steps * scales[:, None], bias, zero=128)

    def forward(self, images: Tensor) -> Tensor:
        patches = images.unfold(2, self._down, self._down).unfold(3, self._across, self._across)
        rows = patches.movedim(1, -1).flatten(3).flatten(0, 2)
        tokens = self._coarse(rows).add_(self._fine(rows))
        return tokens.view(len(images), *patches.shape[2:4], -1).movedim(3, 1)


class _Smoothed:
    """A linear layer on `scale` * inputs + `shift`, which fit in a byte (SmoothQuant)."""

    def __init__(self, layer: Any, ranges: Ranges, gain: float = 1.0, **options: Any) -> None:
        low, high = ranges[layer]
        middle, reach = (low + high) / 2, ((high - low) / 2).clamp(min=1e-3)
        largest = layer.weight.abs().amax(dim=0).clamp(min=1e-6)
        steps = reach**_SMOOTHING / largest ** (1 - _SMOOTHING)
        steps *= (reach / steps).max() / 127
        self.scale, self.shift = 1 / steps, 128.5 - middle / steps
        bias = gain * (layer.bias + layer.weight @ middle)
        self.linear = Linear(layer.weight * (gain * steps), bias, zero=128, **options)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.linear(as_bytes(torch.addcmul(self.shift, inputs, self.scale)))

    def after(self, norm: Any) -> Any:
        """The same behind a layer norm, which does the scaling for free."""
        weight, bias = norm.weight * self.scale, norm.bias * self.scale + self.shift
        linear, eps = self.linear, norm.eps
        return lambda x: linear(as_bytes(F.layer_norm(x, weight.shape, weight, bias, eps)))


class _PerToken:
    """A linear layer that needs no range, as each token is scaled to fill a byte."""

    def __init__(self, layer: Any) -> None:
        self._bias = layer.bias.detach()
        self._linear = Linear(layer.weight, 0 * self._bias, zero=128)

    def __call__(self, inputs: Tensor) -> Tensor:
        steps = inputs.abs().amax(dim=1, keepdim=True).clamp_(min=1e-6) / 127
        scaled = torch.addcmul(torch.tensor(128.5), inputs, 1 / steps).to(torch.uint8)
        return torch.addcmul(self._bias, self._linear(scaled), steps)


class _Block(nn.Module):
    def __init__(self, block: Any, ranges: Ranges) -> None:
        super().__init__()
        activation, gain = _ACTIVATIONS[type(block.mlp.act)]
        self._heads = block.attn.num_heads
        self._qkv = _Smoothed(block.attn.qkv, ranges).after(block.norm1)
        project = block.attn.proj
        self._project = _Smoothed(project, ranges) if project in ranges else _PerToken(project)
        self._widen = _Smoothed(block.mlp.fc1, ranges, gain, then=activation).after(block.norm2)
        self._bias = block.mlp.fc2.bias.detach()
        self._narrow = Linear(block.mlp.fc2.weight / gain, 0 * self._bias, zero=_HIDDEN_ZERO)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, 1)
        qkv = self._qkv(rows).view(*tokens.shape[:2], 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*qkv).transpose(1, 2).reshape(len(rows), -1)
        rows = self._project(mixed).add_(rows)

        # A few tokens have hidden values many times the others', so each gets its own step.
        hidden = self._widen(rows)
        steps = hidden.amax(dim=1, keepdim=True) / (255 - _HIDDEN_ZERO)
        steps.clamp_(min=_GELU_FLOOR / _HIDDEN_ZERO)
        torch.addcmul(torch.tensor(_HIDDEN_ZERO + 0.5), hidden, 1 / steps, out=hidden)
        rows.addcmul_(self._narrow(hidden.to(torch.uint8)), steps).add_(self._bias)
        return rows.view(tokens.shape)
