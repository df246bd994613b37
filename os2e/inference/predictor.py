"""What every trained model offers: predictions for files, folders and pictures in memory."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict, Unpack

from os2e import progress
from os2e.data.dataset import Item
from os2e.errors import UserError
from os2e.features.filling import Writer
from os2e.inference.inputs import Content, Input, Pictures, inputs_of
from os2e.media.decoding import decoding_cost

if TYPE_CHECKING:
    import pandas as pd

_USUAL_SHORT_SIDE = 256


class Moment(TypedDict):
    """A stretch of a clip, and an event's score in it."""

    start: float
    end: float
    """In seconds."""
    score: float


class Prediction(TypedDict):
    """`path` with either `error`, or `event`, `closest` and `scores`."""

    path: str
    error: NotRequired[str]
    event: NotRequired[str | None]
    """None for a file that shows none of the events."""
    closest: NotRequired[str]
    """The event with the highest score, whatever `event` is."""
    scores: NotRequired[dict[str, float]]
    because: NotRequired[dict[str, list[str]]]
    """By stream, the concepts in the photo that speak most for `closest`."""
    detected: NotRequired[list[str]]
    """From a detector: every event above its threshold, likeliest first."""
    moments: NotRequired[dict[str, list[Moment]]]
    """Best first, for those events, for `closest`, and for any with a moment over its threshold."""


class Options(TypedDict, total=False):
    """The keywords that every way to predict takes."""

    fast: bool
    """Run one view of one stream, at some cost in accuracy."""
    exact: bool
    """Run the paper's 54 separate crops, with no shortcut."""
    explain: bool
    """Add `because`."""
    always_answer: bool
    """Never say that a file shows none of the events."""


class Predictions(list[Prediction]):
    """A list of predictions."""

    def to_pandas(self) -> "pd.DataFrame":
        """A DataFrame with a row for each prediction, and a column "p(EVENT)" for each event."""
        import pandas as pd

        scores = pd.DataFrame([each.get("scores", {}) for each in self])
        table = pd.DataFrame(self).assign(probability=scores.max(axis=1))
        first = ["path", "event", "closest", "probability", "error"]
        others = [name for name in table if name not in (*first, "scores")]
        return table.reindex(columns=first + others).join(scores.rename(columns="p({})".format))


class Predictor(ABC):
    """A trained model. `os2e.load` opens one."""

    folder: Path
    events: list[str]
    reads_clips = False

    def predict(self, paths: Pictures, **options: Unpack[Options]) -> Predictions:
        """One prediction for each file named or found in a folder, and for each picture in memory.

        `paths` is one or several of these: a file, a folder or an `s3://` prefix; a file's bytes; a
        PIL image; an RGB array. The `path` of a picture in memory is its position. The options are
        `fast`, `exact`, `explain` and `always_answer`: see `Options`.
        """
        return Predictions(self.predict_each(paths, **options))

    def predict_each(self, paths: Pictures, **options: Unpack[Options]) -> Iterator[Prediction]:
        """Like `predict`, but yields as it goes, so that an archive of any size fits in memory."""
        self.check(options)
        return self._answers(inputs_of(paths, clips=self.reads_clips), options)

    def predict_items(
        self, items: Sequence[Item], writer: Writer, **options: Unpack[Options]
    ) -> Iterator[Prediction]:
        """Like `predict_each`, for files with digests, taking and adding to stored features."""
        self.check(options)
        yield from self._answers(map(Input, progress.tracked(items)), options, writer)
        writer.flush()

    def predict_bytes(
        self, photos: Content | Iterable[Content], **options: Unpack[Options]
    ) -> Predictions:
        """Like `predict`, for untrusted input: it takes files' contents, and never opens a path."""
        self.check(options)
        each = [photos] if isinstance(photos, Content | str | os.PathLike) else photos
        return Predictions(self._answers(inputs_of(map(_content, each)), options))

    def warm_up(self) -> None:  # noqa: B027 - a detector has nothing to do
        """Do now what the first prediction would otherwise wait for."""

    def cost(self, content: bytes) -> float:
        """From its header, about how long a file takes to read, in megapixels of a plain PNG."""
        return decoding_cost(content, _USUAL_SHORT_SIDE)

    def check(self, options: Options) -> None:
        """Refuse options that are unknown, or that this model cannot honour."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"predict has no option {min(unknown)!r}")
        if options.get("fast") and options.get("exact"):
            raise UserError("choose one of fast and exact")

    @abstractmethod
    def _answers(
        self, inputs: Iterable[Input], options: Options, writer: Writer | None = None
    ) -> Iterator[Prediction]: ...


def _content(photo: object) -> bytes:
    try:
        return photo if isinstance(photo, bytes) else bytes(memoryview(photo))  # type: ignore[arg-type]
    except TypeError as error:
        kind = type(photo).__name__
        raise TypeError(f"predict_bytes takes bytes, not {kind}; for paths, use predict") from error
