"""A trunk's frozen part in 8-bit integers, on oneDNN's kernels in torch.

Every scale is fixed by calibration or taken from a single token, so that a photo's features do not
depend on what else is in its batch.
"""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from os2e.arrays import FloatArray
from os2e.networks.int8 import resnet, vit
from os2e.networks.int8.kernels import Ranges, is_available

__all__ = ["Ranges", "is_available", "measure_ranges", "quantised", "supports"]

Calibration = dict[str, FloatArray]
"""`measure_ranges` as it is stored."""
CALIBRATION_PHOTOS = 64


def supports(frozen: nn.Module) -> bool:
    return vit.supports(frozen) or resnet.supports(frozen)


@torch.no_grad()
def measure_ranges(frozen: nn.Module, batches: Iterable[Tensor]) -> dict[str, Tensor]:
    """By layer, the least and greatest value of each channel on these pixels: (2, channels)."""
    ranges: dict[str, Tensor] = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        values = inputs[0] if isinstance(layer, nn.Linear) else output.movedim(1, -1)
        low, high = values.flatten(0, -2).aminmax(dim=0)
        before = ranges.get(name, (low, high))
        ranges[name] = torch.stack([low.minimum(before[0]), high.maximum(before[1])])

    watched = set((vit if vit.supports(frozen) else resnet).watched(frozen))
    hooks = [
        layer.register_forward_hook(partial(note, name))
        for name, layer in frozen.named_modules()
        if layer in watched
    ]
    for pixels in batches:
        frozen(pixels)
    for hook in hooks:
        hook.remove()
    return ranges


@torch.no_grad()
def quantised(frozen: nn.Module, ranges: dict[str, Tensor]) -> nn.Module:
    """A stand-in for `frozen`, given its `measure_ranges`."""
    by_layer = {frozen.get_submodule(name): values for name, values in ranges.items()}
    return (vit.Int8Vit if vit.supports(frozen) else resnet.Int8ResNet)(frozen, by_layer)
