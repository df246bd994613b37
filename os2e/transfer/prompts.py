"""Text prompts for zero-shot classification of events."""

import re
from collections.abc import Mapping, Sequence

from os2e.arrays import FloatArray
from os2e.backbones.card import plain_words
from os2e.backbones.files import source_files
from os2e.backbones.settings import SourceSettings

_TEMPLATES = (
    "{}",
    "a photo of {}.",
    "a photo of a {}.",
    "a photo of a {} event.",
    "a news photo of {}.",
    "a stock photo of {}.",
    "an amateur snapshot of {}.",
    "a photo of people doing {}.",
    "people at a {}.",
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
    from os2e.backbones.text import TextTower

    prompts = [event_prompts(event, descriptions.get(event)) for event in events]
    return TextTower(source_files(source)).classifier(prompts).numpy()
