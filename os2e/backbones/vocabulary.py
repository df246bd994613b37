"""Sentences as a text tower's embeddings, looked up where os2e ships them.

python -m os2e.backbones.vocabulary MODEL...   # `make vocabularies`: writes those tables again
"""

import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file, save_file
from torch import Tensor

from os2e.backbones.card import plain_words
from os2e.backbones.files import VOCABULARIES, listed_names, source_files
from os2e.backbones.settings import PROMPT, SourceSettings
from os2e.backbones.tensors import read_checkpoint
from os2e.files.digests import path_digests
from os2e.keys import digest


class TextClassifier:
    """Makes zero-shot classifiers for a model, given its `source_files`."""

    def __init__(self, files: dict[str, Path]) -> None:
        self._files = files
        model = digest(path_digests([files["config"], files["weights"]]))[:16]
        self._table = VOCABULARIES / f"{model}.safetensors"
        self._known: dict[int, Tensor] = {}
        if self.is_built_in:
            table = load_file(self._table)
            rows = torch.from_numpy(table["embeddings"]).float()
            self._known = dict(zip(table["sentences"].tolist(), rows, strict=True))

    @property
    def is_built_in(self) -> bool:
        """Whether os2e ships this model's embeddings of the built-in vocabularies."""
        return self._table.exists()

    def weights(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        """For unit image features, from each class's sentences: (classes, features)."""
        sentences = {_key(sentence): sentence for group in prompts for sentence in group}
        if new := [key for key in sentences if key not in self._known]:
            embedded = self._tower.embed([sentences[key] for key in new])
            self._known.update(zip(new, embedded, strict=True))
        means = [torch.stack([self._known[_key(s)] for s in group]).mean(0) for group in prompts]
        scale = read_checkpoint(self._files["weights"])["logit_scale"].float().exp()
        return scale * F.normalize(torch.stack(means), dim=1)

    def of_names(self, names: Sequence[str], prompt: str = PROMPT) -> Tensor:
        """`weights`, with each name put into one sentence."""
        return self.weights([[prompt.replace("{}", name)] for name in names])

    def write_table(self, names: Sequence[str]) -> None:
        """Write this model's table of those names into the package."""
        sentences = {_key(text): text for text in (PROMPT.replace("{}", name) for name in names)}
        embeddings = self._tower.embed(list(sentences.values())).half().numpy()
        save_file({"sentences": np.array([*sentences]), "embeddings": embeddings}, self._table)

    @cached_property
    def _tower(self) -> Any:
        from os2e.backbones.text import TextTower

        return TextTower(self._files)


def imagenet_classes(count: int = 1000) -> tuple[list[str], list[str]]:
    """The WordNet ids and the names of a subset of ImageNet. That of 1,000 is "objects"."""
    imagenet = timm.data.ImageNetInfo(timm.data.infer_imagenet_subset({"num_classes": count}))
    ids = imagenet.label_names()
    return ids, [imagenet.label_name_to_description(wnid).split(",")[0] for wnid in ids]


def everyday_words() -> list[str]:
    """The built-in vocabularies together: what a photo may show instead of an event."""
    listed = (name for file in sorted(VOCABULARIES.glob("*.txt")) for name in listed_names(file))
    return [plain_words(name) for name in (*imagenet_classes()[1], *listed)]


def _key(sentence: str) -> int:
    return int(digest(sentence)[:15], 16)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        TextClassifier(source_files(SourceSettings(model=name))).write_table(everyday_words())
