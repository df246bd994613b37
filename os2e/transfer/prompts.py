"""Text prompts for zero-shot classification of events."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from os2e.arrays import FloatArray
from os2e.backbones.card import plain_words
from os2e.backbones.files import source_files
from os2e.backbones.settings import SourceSettings

_TEMPLATES = (
    "{}",
    "a photo of a {}.",
    "a news photo of {}.",
    "an amateur snapshot of {}.",
    "people at a {}.",
)


class EventNames(NamedTuple):
    """The zero-shot classifier of some events: (events, features)."""

    events: list[str]
    weights: FloatArray

    def of(self, events: Sequence[str]) -> FloatArray:
        """The rows of these events."""
        return self.weights[[self.events.index(event) for event in events]]

    def save(self, folder: Path) -> None:
        """Write it into a folder."""
        (folder / "events.json").write_text(json.dumps(self.events))
        np.save(folder / "weights.npy", self.weights)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote."""
        return cls(
            json.loads((folder / "events.json").read_text()), np.load(folder / "weights.npy")
        )


def event_prompts(event: str, description: str | None = None) -> list[str]:
    """An event's prompts: its description, or templates with its name less any leading number."""
    if description:
        return [description]
    name = plain_words(re.sub(r"^\d+[\W_]+", "", event))
    return [template.format(name) for template in _TEMPLATES]


def zero_shot_weights(
    source: SourceSettings, events: Sequence[str], descriptions: Mapping[str, str]
) -> FloatArray:
    """A zero-shot classifier of L2-normalised features, from the prompts: (events, features)."""
    from os2e.backbones.vocabulary import TextClassifier

    prompts = [event_prompts(event, descriptions.get(event)) for event in events]
    return TextClassifier(source_files(source)).weights(prompts).numpy()
