"""A ViT's frozen part in 8-bit integers, run by OpenVINO.

Every scale is fixed for the backbone or taken from a single token, so that a photo's features
depend on no other photo.
"""

import copy
from contextlib import ExitStack
from functools import partial

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.arrays import FloatArray
from os2e.backbones.int8 import vit
from os2e.backbones.int8.pictures import synthetic_pictures
from os2e.backbones.sources import Source
from os2e.backbones.trunk import cut
from os2e.environment import runs_int8

Calibration = dict[str, FloatArray]
"""By a layer's name in the frozen part, each channel's least and greatest value: (2, channels)."""
_PICTURES, _TRIAL_PICTURES = 16, 5
_HEADROOM = 2.0
"""Photos drive some channels about twice as far as synthetic pictures do."""
_LEAST_COSINE = 0.98
"""Between a typical picture's features in 8 bits and in floats."""


def supports(frozen: nn.Module) -> bool:
    """Whether this frozen part can run in 8 bits on this machine's CPU."""
    return runs_int8() and bool(vit.usual_blocks(frozen))


@torch.no_grad()
def fixed_ranges(source: Source) -> Calibration:
    """Ranges for every cut of a network, from its weights alone; empty if it must stay in floats.

    It must if it is unsupported, or if a trial finds that 8 bits distort its features.
    """
    if type(source.network) is not timm.models.VisionTransformer:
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
    ranges = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        low, high = inputs[0].flatten(0, -2).aminmax(dim=0)
        margin = (_HEADROOM - 1) * (high - low) / 2
        ranges[name] = torch.stack([low - margin, high + margin]).numpy()

    watched = set(vit.watched(frozen))
    with ExitStack() as hooks:
        for name, layer in frozen.named_modules():
            if layer in watched:
                hooks.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        return ranges, frozen(pixels)


@torch.no_grad()
def quantised(frozen: nn.Module, ranges: Calibration) -> nn.Module:
    """An 8-bit stand-in for `frozen`. Ranges of layers that it lacks are ignored."""
    layers = frozen.named_modules()
    by_layer = {layer: torch.tensor(ranges[name]) for name, layer in layers if name in ranges}
    return vit.in_int8(frozen, by_layer)
