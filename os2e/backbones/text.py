"""The text tower of a CLIP or SigLIP model."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import torch
import torch.nn.functional as F
from tokenizers import Padding, Tokenizer, Truncation
from torch import Tensor

from os2e import progress
from os2e.backbones.tensors import read_checkpoint
from os2e.parallel import chunks

_NO_IMAGE_TOWER = {"layers": 1, "width": 64, "patch_size": 8, "image_size": 8}
_BATCH = 32


class TextTower:
    """Embeds sentences beside a model's image features, given its `source_files`."""

    def __init__(self, files: dict[str, Path]) -> None:
        config = json.loads(files["config"].read_bytes())["model_cfg"]
        text = config["text_cfg"]
        self._tokenize = _tokenizer(files, text)
        self._is_causal = "tokenizer" not in files and not text.get("no_causal_mask")
        state = open_clip.model.convert_to_custom_text_state_dict(read_checkpoint(files["weights"]))
        own = {name.removeprefix("text."): v for name, v in state.items() if name[:5] == "text."}
        small = text | {"vocab_size": 1}  # drawing a random start for every token takes seconds
        self._tower = open_clip.CustomTextCLIP(
            config["embed_dim"], _NO_IMAGE_TOWER, small, config.get("quick_gelu", False)
        ).text.eval()
        tokens = own["token_embedding.weight"].float()
        self._tower.token_embedding = torch.nn.Embedding.from_pretrained(tokens)
        self._tower.load_state_dict(own | {"token_embedding.weight": tokens}, assign=True)
        self._tower.float()

    @torch.no_grad()
    def embed(self, sentences: Sequence[str]) -> Tensor:
        """Unit vectors: (sentences, features)."""
        batches = progress.tracked(list(chunks(sentences, _BATCH)))
        return F.normalize(torch.cat([self._embedded(batch) for batch in batches]), dim=1)

    def _embedded(self, sentences: list[str]) -> Tensor:
        tokens = self._tokenize(sentences)
        if self._is_causal:  # it never looks past the end mark, and padding is most of the work
            tokens = tokens[:, : int(tokens.argmax(dim=1).max()) + 1]
        embedded: Tensor = self._tower(tokens)
        return embedded


def _tokenizer(files: dict[str, Path], config: dict[str, Any]) -> Callable[[list[str]], Tensor]:
    length = config.get("context_length", 77)
    if "tokenizer" not in files:
        return partial(open_clip.tokenize, context_length=length)
    tokenizer = Tokenizer.from_file(files["tokenizer"]).compile()
    special = json.loads(files["tokenizer_config"].read_bytes())
    options = {
        "padding": Padding(pad_id=tokenizer.token_to_id(special["pad_token"]), length=length),
        "truncation": Truncation(length),
    }
    asked = config.get("tokenizer_kwargs", {})
    clean = open_clip.tokenizer.get_clean_fn(asked.get("clean", "whitespace"))
    stripped = tokenizer.token_to_id(special["sep_token"]) if asked.get("strip_sep_token") else 0

    def tokenize(texts: list[str]) -> Tensor:
        tokens = torch.tensor([list(tokenizer.encode(clean(t), **options).ids) for t in texts])
        return tokens.masked_fill(tokens == stripped, 0)

    return tokenize
