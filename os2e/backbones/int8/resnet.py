"""The frozen layers of a plain ResNet in 8 bits. Feature maps stay bytes from end to end."""

from typing import Any, NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.backbones.int8.kernels import Ranges, as_bytes, rounded

HEADROOM = 1.0
"""Synthetic pictures drive a ResNet as far as photos do."""
_PIXELS_PER_PASS = 16 * 224**2
"""So that a pass's activations stay in the CPU's caches."""
_BLOCKS = (timm.models.resnet.BasicBlock, timm.models.resnet.Bottleneck)
_STEM = [nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d]
_PLAIN = (*_STEM, nn.Identity, nn.Sequential, *_BLOCKS)


class _Grid(NamedTuple):
    """A byte b stands for `step` * (b - `zero`)."""

    step: float
    zero: int

    @classmethod
    def over(cls, extremes: Tensor) -> "_Grid":
        low, high = min(float(extremes.min()), 0), max(float(extremes.max()), 1e-6)
        return cls((high - low) / 255, round(-255 * low / (high - low)))


def supports(frozen: Any) -> bool:
    """Whether these are a ResNet's stem and blocks, with only convolutions, norms and ReLUs."""
    return (
        len(frozen) > 2
        and all(type(layer) in _PLAIN for layer in frozen[1:].modules())
        and [type(layer) for layer in frozen[1]] == _STEM
        and all(block.downsample is None or len(block.downsample) == 2 for block in frozen[2:])
    )


def watched(frozen: Any) -> list[nn.Module]:
    """The layers whose outputs become bytes, and so need a range."""
    shortcuts = [block.downsample for block in frozen[2:] if block.downsample]
    return [frozen[0], *shortcuts, *(m for m in frozen.modules() if isinstance(m, nn.ReLU))]


class Int8ResNet(nn.Module):
    """Stands in for a frozen part that `supports` accepts."""

    def __init__(self, frozen: Any, ranges: Ranges) -> None:
        super().__init__()
        self.normalise, (conv, norm, relu, _), *blocks = frozen
        self._first, grid = _Grid.over(ranges[self.normalise]), _Grid.over(ranges[relu])
        self._stem = _Conv(conv, norm, self._first, grid)
        self.blocks = nn.Sequential()
        for block in blocks:
            self.blocks.append(quantised := _Block(block, grid, ranges))
            grid = quantised.grid
        self._last = grid

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 (crops, height, width, 3) -> float32 feature maps."""
        passes = pixels.split(max(1, _PIXELS_PER_PASS // (pixels.shape[1] * pixels.shape[2])))
        return torch.cat([self._maps(part) for part in passes]) * self._last.step

    def _maps(self, pixels: Tensor) -> Tensor:
        images = self.normalise(pixels).div_(self._first.step).add_(self._first.zero + 0.5)
        maps: Tensor = self.blocks(_pooled(self._stem(as_bytes(images))))
        return maps


def _pooled(maps: Tensor) -> Tensor:
    """The stem's 3×3 max pool of stride 2. torch's own refuses large maps of bytes."""
    maps = F.pad(maps.movedim(1, 3), (0, 0, 1, 1, 1, 1))
    maps = maps[:, :-2:2].maximum(maps[:, 1:-1:2]).maximum(maps[:, 2::2])
    return maps[:, :, :-2:2].maximum(maps[:, :, 1:-1:2]).maximum(maps[:, :, 2::2]).movedim(3, 1)


class _Block(nn.Module):
    def __init__(self, block: Any, grid: _Grid, ranges: Ranges) -> None:
        super().__init__()
        self._shortcut, self._added = None, grid
        if block.downsample:
            self._added = _Grid.over(ranges[block.downsample])
            self._shortcut = _Conv(
                block.downsample[0], block.downsample[1], grid, self._added, "none"
            )
        self._convs = []
        for place in (1, 2, 3)[: 3 if hasattr(block, "conv3") else 2]:
            conv, norm, relu = (getattr(block, f"{name}{place}") for name in ("conv", "bn", "act"))
            self._convs.append(_Conv(conv, norm, grid, grid := _Grid.over(ranges[relu])))
        self.grid = grid

    def forward(self, maps: Tensor) -> Tensor:
        added = self._shortcut(maps) if self._shortcut else maps
        for conv in self._convs[:-1]:
            maps = conv(maps)
        return self._convs[-1].added_to(added, self._added, maps)


class _Conv:
    """A convolution and its batch norm, from bytes on one grid to bytes on another."""

    def __init__(self, conv: Any, norm: Any, source: _Grid, target: _Grid, then: str = "relu"):
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        steps, scales = rounded(conv.weight * gain[:, None, None, None])
        geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)
        weight = torch.ops.onednn.qconv_prepack(steps, scales, *source, *geometry, None)
        self._before = (*source, weight, scales, torch.zeros(len(scales), dtype=torch.long))
        self._after = (norm.bias - norm.running_mean * gain, *geometry, *target, None)
        self._then: tuple[Any, ...] = (then, [], "")

    def __call__(self, maps: Tensor) -> Tensor:
        convolve = torch.ops.onednn.qconv_pointwise
        result: Tensor = convolve(maps, *self._before, *self._after, *self._then)
        return result

    def added_to(self, other: Tensor, grid: _Grid, maps: Tensor) -> Tensor:
        """Adds `other`, which is used up, before the activation."""
        result: Tensor = torch.ops.onednn.qconv2d_pointwise.binary(
            maps, *self._before, other, *self._after, *grid, "sum", None, *self._then
        )
        return result
