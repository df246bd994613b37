"""Settings that say where a source network comes from."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from os2e.records import Record

TrainedBlocks = Annotated[int, Field(ge=0)] | Literal["all", "mlp"]
PROMPT = "a photo of a {}."
Device = Literal["auto", "cpu", "cuda", "mps"]
_SIGNED_IN = re.compile(r"https?://([^/]*@|.*[?&][^=&]*(token|sig|key|credential)[^=&]*=)", re.I)


class SourceSettings(Record):
    """A pretrained network, and the concepts that it names."""

    kind: Literal["timm", "places365", "vocabulary"] | None = None
    """Needed only for "places365", one of CSAIL's checkpoints: a model's files show its format."""
    model: str
    """A timm or open_clip model, by name or folder; with a checkpoint, a timm architecture."""
    checkpoint: str | None = None
    """A file or URL of weights for that architecture."""
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    """The checkpoint's digest; required for a URL."""
    classes: str | None = None
    """A file or URL with a concept a line, or a vocabulary: "objects", "scenes" or "people"."""
    prompt: str = Field(PROMPT, pattern=r"\{\}")
    """The sentence that each name of a vocabulary is put into."""
    input_size_px: int | None = Field(None, ge=32)
    """The side of the network's input; by default the size that it was trained at."""
    licence: str | None = None
    """Recorded in the bundle; by default what the model's card says."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.kind == "places365" and not self.checkpoint:
            raise ValueError('a "places365" source needs a checkpoint')
        if self.checkpoint and not self.classes:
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
    """Whether a location is on the web, not on disk or in S3."""
    return location.startswith(("http://", "https://"))
