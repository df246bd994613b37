"""The end of a ViT, computed only for the one token that is read."""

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


def is_plain_pool(pool: Any) -> bool:
    """Whether this is attention pooling as SigLIP has it: one learnt query, then an MLP."""
    return (
        type(pool) is timm.layers.AttentionPoolLatent
        and pool.latent_len == 1
        and pool.pos_embed is None
        and pool.kv.bias is not None
        and pool.mlp is not None
        and isinstance(pool.k_norm, nn.Identity)
    )


class ClassTokenBlock(nn.Module):
    """A cheaper equal of a plain final block: (crops, tokens, width) -> (crops, 1, width)."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block: Any = block

    def forward(self, tokens: Tensor) -> Tensor:
        """The class token as the block would give it."""
        block, attention = self.block, self.block.attn
        normed, (weight, bias) = block.norm1(tokens), (attention.qkv.weight, attention.qkv.bias)
        width = len(weight) // 3
        query = nn.functional.linear(normed[:, 0], weight[:width], bias[:width])
        mixed = _attend(attention, query, normed, weight[width:], bias[width:])
        token: Tensor = tokens[:, :1] + block.ls1(mixed)
        if block.mlp is None:
            return token
        update: Tensor = block.ls2(block.mlp(block.norm2(token)))
        return token + update


class LatentAttention(nn.Module):
    """A plain attention pool up to its MLP: (crops, tokens, width) -> (crops, 1, width)."""

    def __init__(self, norm: nn.Module, pool: Any) -> None:
        super().__init__()
        self.norm, self.pool = norm, pool

    def forward(self, tokens: Tensor) -> Tensor:
        """What the learnt query draws from the normalised tokens."""
        pool: Any = self.pool
        query = pool.q(pool.latent[0]).expand(len(tokens), -1)
        return _attend(pool, query, self.norm(tokens), pool.kv.weight, pool.kv.bias)


class ResidualMlp(nn.Module):
    """The second half of a transformer's block."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, tokens: Tensor) -> Tensor:
        """The tokens, plus what the layers make of them."""
        update: Tensor = self.layers(tokens)
        return tokens + update


def _attend(attention: Any, query: Tensor, tokens: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Attention with one `query` a crop. `weight` and `bias` give keys, then values.

    Neither need be formed: the key matrix moves onto the query, and the value matrix acts after
    the tokens are mixed. The key bias cancels in the softmax.
    """
    heads = (attention.num_heads, attention.head_dim)
    to_key, to_value = weight.view(2, *heads, -1).unbind()
    probe = torch.einsum("nhc,hcd->nhd", query.unflatten(1, heads) * attention.scale, to_key)
    mixed = (probe @ tokens.transpose(1, 2)).softmax(dim=-1) @ tokens
    values = torch.einsum("nhd,hcd->nhc", mixed, to_value) + bias.view(2, *heads)[1]
    projected: Tensor = attention.proj(values.flatten(1)[:, None])
    return projected
