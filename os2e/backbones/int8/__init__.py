"""A trunk's frozen part in 8-bit integers, on oneDNN's kernels in torch.

Every scale is fixed by calibration or taken from a single token, so that a photo's features do not
depend on what else is in its batch.
"""

import copy
from contextlib import ExitStack
from functools import partial

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.arrays import FloatArray
from os2e.backbones.int8 import resnet, vit
from os2e.backbones.int8.kernels import is_available
from os2e.backbones.int8.pictures import synthetic_pictures
from os2e.backbones.sources import Source
from os2e.backbones.trunk import cut

__all__ = ["Calibration", "fixed_ranges", "is_available", "quantised", "supports"]

Calibration = dict[str, FloatArray]
"""By a layer's name in the frozen part, each channel's least and greatest value: (2, channels)."""
_PICTURES, _TRIAL_PICTURES = 16, 5
_LEAST_COSINE = 0.98
"""Between a typical picture's features in 8 bits and in floats."""


def supports(frozen: nn.Module) -> bool:
    """Whether there are 8-bit kernels for all of this frozen part."""
    return vit.supports(frozen) or resnet.supports(frozen)


@torch.no_grad()
def fixed_ranges(source: Source) -> Calibration:
    """Ranges for every cut of a network, from its weights alone; empty if it must stay in floats.

    It must if it is unsupported, if a trial finds that 8 bits distort its features, or if this CPU
    lacks the kernels to make that trial.
    """
    families = timm.models.ResNet, timm.models.VisionTransformer
    if type(source.network) not in families or not is_available():
        return {}
    trunk = cut(copy.deepcopy(source), 0)
    if not supports(trunk.frozen):
        return {}
    pixels = torch.from_numpy(synthetic_pictures(_PICTURES, source.card.crop_px))
    ranges, exact = _measured(trunk.frozen, pixels)
    rounded = quantised(trunk.frozen, ranges)(pixels[:_TRIAL_PICTURES])
    cosines = F.cosine_similarity(trunk.top(rounded), trunk.top(exact[:_TRIAL_PICTURES]))
    return ranges if cosines.median() >= _LEAST_COSINE else {}


def _measured(frozen: nn.Module, pixels: Tensor) -> tuple[Calibration, Tensor]:
    """The ranges that these pixels call for, and what `frozen` makes of them."""
    family, ranges = vit if vit.supports(frozen) else resnet, {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        values = inputs[0] if isinstance(layer, nn.Linear) else output.movedim(1, -1)
        low, high = values.flatten(0, -2).aminmax(dim=0)
        margin = (family.HEADROOM - 1) * (high - low) / 2
        ranges[name] = torch.stack([low - margin, high + margin]).numpy()

    watched = set(family.watched(frozen))
    with ExitStack() as hooks:
        for name, layer in frozen.named_modules():
            if layer in watched:
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        return ranges, frozen(pixels)


@torch.no_grad()
def quantised(frozen: nn.Module, ranges: Calibration) -> nn.Module:
    """An 8-bit stand-in for `frozen`. Ranges of layers that it lacks are ignored."""
    layers = frozen.named_modules()
    by_layer = {layer: torch.tensor(ranges[name]) for name, layer in layers if name in ranges}
    return (vit.Int8Vit if vit.supports(frozen) else resnet.Int8ResNet)(frozen, by_layer)
