"""The last block of a ViT, computed only for the one token that is read."""

from typing import Any

import timm
import torch
from torch import Tensor, nn


def is_plain(block: Any) -> bool:
    """Whether this is timm's ViT block with ordinary attention."""
    return (
        type(block) is timm.models.vision_transformer.Block
        and type(attention := block.attn) is timm.layers.Attention
        and attention.qkv.bias is not None
        and attention.gate is None
        and isinstance(attention.k_norm, nn.Identity)
        and isinstance(attention.norm, nn.Identity)
    )


class ClassTokenBlock(nn.Module):
    """A cheaper equal of a plain final block: (crops, tokens, width) -> (crops, 1, width).

    With one query, keys and values need not be formed: the key matrix moves onto the query, and
    the value matrix acts after the tokens are mixed. The key bias cancels in the softmax.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block: Any = block

    def forward(self, tokens: Tensor) -> Tensor:
        """The class token as the block would give it."""
        block, attention = self.block, self.block.attn
        shape = (3, attention.num_heads, attention.head_dim)
        to_query, to_key, to_value = attention.qkv.weight.view(*shape, -1).unbind()
        query_bias, _, value_bias = attention.qkv.bias.view(shape).unbind()

        normed = block.norm1(tokens)
        query = torch.einsum("nd,hcd->nhc", normed[:, 0], to_query) + query_bias
        probe = torch.einsum("nhc,hcd->nhd", query * attention.scale, to_key)
        mixed = (probe @ normed.transpose(1, 2)).softmax(dim=-1) @ normed
        values = torch.einsum("nhd,hcd->nhc", mixed, to_value) + value_bias

        token: Tensor = tokens[:, :1] + block.ls1(attention.proj(values.flatten(1)[:, None]))
        update: Tensor = block.ls2(block.mlp(block.norm2(token)))
        return token + update
