"""Products of unsigned 8-bit inputs and signed 8-bit weights."""

from collections.abc import Mapping
from functools import cache

import torch
from torch import Tensor, nn

Ranges = Mapping[nn.Module, Tensor]
"""A linear layer's inputs, or another layer's outputs: (least and greatest, channels)."""


@cache
def is_available() -> bool:
    """Whether this CPU has VNNI. Without it, the products saturate or are slower than floats."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    try:
        layer = Linear(torch.ones(64, 64), torch.zeros(64), zero=0)
        largest = layer(torch.full((64, 64), 255, dtype=torch.uint8))
    except (AttributeError, RuntimeError):  # a build of torch without these kernels
        return False
    return bool((largest - 64 * 255).abs().max() < 1)


def rounded(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Signed bytes, and the scale of each output channel."""
    scales = weight.abs().flatten(1).amax(dim=1).clamp(min=1e-12) / 127
    steps = weight / scales.view(-1, *[1] * (weight.ndim - 1))
    return steps.round_().to(torch.int8).contiguous(), scales


def as_bytes(values: Tensor) -> Tensor:
    """Round down, and clip to 0..255. `values` is used up."""
    return values.clamp_(0, 255).to(torch.uint8)


class Linear:
    """uint8 (rows, inputs), less `zero` -> float32 (rows, outputs)."""

    def __init__(
        self, weight: Tensor, bias: Tensor, *, zero: int, then: tuple[str, str] = ("none", "")
    ) -> None:
        """`then` is oneDNN's name for an activation, and for its variant."""
        steps, self._scales = rounded(weight)
        self._weight = torch.ops.onednn.qlinear_prepack(steps, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._bias, self._zero, self._then = bias.detach(), zero, then

    def __call__(self, inputs: Tensor) -> Tensor:
        """Multiply, add the bias and apply the activation."""
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            inputs, 1.0, self._zero, self._weight, self._scales, self._zeros, self._bias,
            1.0, 0, torch.float32, self._then[0], [], self._then[1],
        )  # fmt: skip
        return outputs
