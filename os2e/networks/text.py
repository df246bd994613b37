"""The text tower of a CLIP or SigLIP model."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tokenizers import Padding, Tokenizer, Truncation
from torch import Tensor

from os2e import progress

_NO_IMAGE_TOWER = {"layers": 1, "width": 64, "patch_size": 8, "image_size": 8}
_BATCH = 64


class TextTower:
    def __init__(self, files: dict[str, Path]) -> None:
        config = json.loads(files["config"].read_bytes())["model_cfg"]
        text = config["text_cfg"]
        self._tokenize = _tokenizer(files, text)
        self._is_causal = "tokenizer" not in files and not text.get("no_causal_mask")
        self._tower = open_clip.CustomTextCLIP(
            config["embed_dim"], _NO_IMAGE_TOWER, text, config.get("quick_gelu", False)
        ).text.eval()
        state = open_clip.model.convert_to_custom_text_state_dict(load_file(files["weights"]))
        self._tower.load_state_dict(
            {name.removeprefix("text."): v for name, v in state.items() if name.startswith("text.")}
        )
        self._scale = float(state["logit_scale"].exp())

    @torch.no_grad()
    def classifier(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        """Weights for unit image features, from each class's sentences: (classes, features)."""
        sentences = [sentence for group in prompts for sentence in group]
        batches = [sentences[at : at + _BATCH] for at in range(0, len(sentences), _BATCH)]
        embedded = torch.cat([self._embedded(b) for b in progress.tracked(batches)])
        groups = F.normalize(embedded, dim=1).split([len(group) for group in prompts])
        return self._scale * F.normalize(torch.stack([g.mean(dim=0) for g in groups]), dim=1)

    def _embedded(self, sentences: list[str]) -> Tensor:
        tokens = self._tokenize(sentences)
        if self._is_causal:  # it never looks past the end mark, and padding is most of the work
            tokens = tokens[:, : int(tokens.argmax(dim=1).max()) + 1]
        embedded: Tensor = self._tower(tokens)
        return embedded


def _tokenizer(files: dict[str, Path], config: dict[str, Any]) -> Callable[[list[str]], Tensor]:
    length = config["context_length"]
    if "tokenizer" not in files:
        return partial(open_clip.tokenize, context_length=length)
    tokenizer = Tokenizer.from_file(files["tokenizer"]).compile()
    pad = json.loads(files["tokenizer_config"].read_bytes())["pad_token"]
    options = {
        "padding": Padding(pad_id=tokenizer.token_to_id(pad), length=length),
        "truncation": Truncation(length),
    }
    cleaning = config.get("tokenizer_kwargs", {}).get("clean", "whitespace")
    clean = open_clip.tokenizer.get_clean_fn(cleaning)
    return lambda texts: torch.tensor(
        [list(tokenizer.encode(clean(t), **options).ids) for t in texts]
    )
