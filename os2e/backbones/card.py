"""What must be known about a source network besides its weights."""

import re
import unicodedata
from pathlib import Path
from typing import Any, Literal

from safetensors.numpy import load_file

from os2e.arrays import FloatArray
from os2e.records import Record

CARD = "source.json"
WEIGHTS = "source.safetensors"
WORDS = "words.safetensors"
"""Beside a source network with a text tower: its classifier of the built-in vocabularies."""
_SMALLEST_CROP_PX = 224


class Projection(Record):
    """The layers that open_clip puts in place of a timm model's classifier."""

    kind: Literal["linear", "mlp"]
    width: int
    bias: bool
    pool: str
    """timm's name for the pooling before it; empty for the architecture's own."""


class SourceCard(Record):
    """How to rebuild a network from its stored weights, feed it, and name its outputs."""

    origin: str
    licence: str
    architecture: str
    arguments: dict[str, Any]
    """For `timm.create_model`."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    concepts: list[str]
    """Empty if the network has neither a classifier nor a text tower."""
    concept_ids: list[str]
    """What the concepts are called in their own dataset, such as WordNet ids."""
    reads_text: bool = False
    """Whether the features live in a space shared with text, where only direction counts."""
    built_in_words: bool = False
    """Whether it is a model that os2e ships WORDS for, and so knows the scale of its scores."""
    projection: Projection | None = None
    input_size_px: int | None = None
    """The side of the network's input. Without it, only a ViT's crops are resized."""
    flops: int = 0
    """Of one crop."""

    @property
    def crop_px(self) -> int:
        """The side of the crops to cut for this network, which shrinks them if it needs to."""
        return max(self.input_size_px or 0, _SMALLEST_CROP_PX)

    def concepts_by_name(self) -> dict[str, int]:
        """Each concept's index under its name and its id, both in `plain_words`."""
        names = [*enumerate(self.concepts), *enumerate(self.concept_ids)]
        return {plain_words(name): index for index, name in names}


def stored_words(folder: Path, *, needed: bool = False) -> FloatArray | None:
    """The WORDS of the source network in `folder`, if it has any: (words, features)."""
    path = folder / WORDS
    return load_file(path)["words"].astype("float32") if needed or path.exists() else None


def plain_words(name: str) -> str:
    """`Ice_Skating`, `ice-skating` and `IceSkating` all become "ice skating"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", name))
    return " ".join(re.sub(r"[_\-/]", " ", spaced).lower().split())
