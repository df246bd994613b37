"""Settings that say where a source network comes from."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from os2e.records import Record

TrainedBlocks = Annotated[int, Field(ge=0)] | Literal["all"]
Device = Literal["auto", "cpu", "cuda", "mps"]
_SIGNED_IN = re.compile(r"https?://([^/]*@|.*[?&][^=&]*(token|sig|key|credential)[^=&]*=)", re.I)


class SourceSettings(Record):
    kind: Literal["timm", "places365", "vocabulary"]
    """A timm classifier, one of CSAIL's checkpoints, or a CLIP or SigLIP tower with word list."""
    model: str
    """A Hugging Face model or a folder holding one; with a checkpoint, a timm architecture."""
    checkpoint: str | None = None
    """A file or URL of weights for that architecture."""
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    """The checkpoint's digest; required for a URL."""
    classes: str | None = None
    """A file or URL with a concept a line, or a built-in vocabulary: "scenes" or "people"."""
    prompt: str = Field("a photo of a {}.", pattern=r"\{\}")
    """The sentence that each name of a vocabulary is put into."""
    licence: str | None = None
    """Recorded in the bundle; by default what the model's card says."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.kind == "places365" and not self.checkpoint:
            raise ValueError('a "places365" source needs a checkpoint')
        if self.kind == "vocabulary" and self.checkpoint:
            raise ValueError('a "vocabulary" source takes a model or a folder, not a checkpoint')
        if (self.checkpoint or self.kind == "vocabulary") and not self.classes:
            raise ValueError("this source needs classes: the list of its concepts")
        if self.checkpoint and is_url(self.checkpoint) and not self.sha256:
            raise ValueError("a checkpoint from a URL needs its sha256")
        if any(_SIGNED_IN.match(url or "") for url in (self.checkpoint, self.classes)):
            raise ValueError(
                "a URL that holds a password or token would be stored with the run; fetch the "
                "file, and give its path or an s3:// location"
            )
        return self


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))
