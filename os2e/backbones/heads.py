"""The linear layer that turns a trunk's features into concept or event scores."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e.arrays import FloatArray


class Head(nn.Module):
    """(crops, features) -> logits (crops, classes). With `unit`, features are L2-normalised."""

    unit: Tensor

    def __init__(
        self, weight: Tensor | FloatArray, bias: Tensor | FloatArray, *, unit: bool | Tensor
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.as_tensor(weight, dtype=torch.float32).detach().clone())
        self.bias = nn.Parameter(torch.as_tensor(bias, dtype=torch.float32).detach().clone())
        self.register_buffer("unit", torch.as_tensor(unit))
        self._normalises = bool(unit)

    @classmethod
    def stored(cls, tensors: dict[str, Tensor]) -> "Head":
        """The head whose state dict this is."""
        return cls(tensors["weight"], tensors["bias"], unit=tensors["unit"])

    def forward(self, features: Tensor, dropout: float = 0.0) -> Tensor:
        """The logits, with this share of the features dropped at random."""
        if self._normalises:
            features = F.normalize(features, dim=-1)
        return F.linear(
            F.dropout(features, dropout) if dropout else features, self.weight, self.bias
        )

    def probabilities(self, features: Tensor) -> Tensor:
        """The softmax of the logits: (crops, classes)."""
        return self.forward(features).softmax(dim=-1)

    def restricted(self, classes: list[int]) -> "Head":
        """A copy that knows only these classes."""
        return Head(self.weight[classes], self.bias[classes], unit=self.unit)
