"""The text tower of a CLIP or SigLIP model."""

import json
from collections.abc import Sequence
from pathlib import Path

import open_clip
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

from os2e import progress

_NO_IMAGE_TOWER = {"layers": 1, "width": 64, "patch_size": 8, "image_size": 8}
_BATCH = 64


class TextTower:
    def __init__(self, files: dict[str, Path]) -> None:
        config = json.loads(files["config"].read_bytes())["model_cfg"]
        self._config = config["text_cfg"]
        self._tokenizer = files.get("tokenizer")
        self._tower = open_clip.CustomTextCLIP(
            config["embed_dim"], _NO_IMAGE_TOWER, self._config, config.get("quick_gelu", False)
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
        embedded = torch.cat([self._tower(self._tokens(b)) for b in progress.tracked(batches)])
        groups = F.normalize(embedded, dim=1).split([len(group) for group in prompts])
        return self._scale * F.normalize(torch.stack([g.mean(dim=0) for g in groups]), dim=1)

    def _tokens(self, sentences: list[str]) -> Tensor:
        length = self._config["context_length"]
        if self._tokenizer is None:
            tokens: Tensor = open_clip.tokenize(sentences, context_length=length)
            if self._config.get("no_causal_mask"):
                return tokens
            # A causal tower never looks past the end mark, and padding is most of the work.
            return tokens[:, : int(tokens.argmax(dim=1).max()) + 1]
        tokenizer = Tokenizer.from_file(str(self._tokenizer))
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length, pad_id=(tokenizer.padding or {}).get("pad_id", 0))
        clean = open_clip.tokenizer.get_clean_fn(
            self._config.get("tokenizer_kwargs", {}).get("clean", "whitespace")
        )
        return torch.tensor([tokenizer.encode(clean(sentence)).ids for sentence in sentences])
