"""What must be known about a source network besides its weights."""

import re
import unicodedata
from typing import Any

from os2e.records import Record

CARD = "source.json"
WEIGHTS = "source.safetensors"


class SourceCard(Record):
    origin: str
    licence: str
    architecture: str
    arguments: dict[str, Any]
    """For `timm.create_model`."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    concepts: list[str]
    concept_ids: list[str]
    """What the concepts are called in their own dataset, such as WordNet ids."""
    reads_text: bool = False
    """Whether the features live in a space shared with text, where only direction counts."""

    def concepts_by_name(self) -> dict[str, int]:
        """Each concept's index under its name and its id, both in `plain_words`."""
        names = [*enumerate(self.concepts), *enumerate(self.concept_ids)]
        return {plain_words(name): index for index, name in names}


def plain_words(name: str) -> str:
    """`Ice_Skating`, `ice-skating` and `IceSkating` all become "ice skating"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", name))
    return " ".join(re.sub(r"[_\-/]", " ", spaced).lower().split())
