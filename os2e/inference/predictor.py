"""What every trained model offers: predictions for paths, for folders, or for files' contents."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, Unpack

from os2e.data import storage
from os2e.data.decoding import decoding_cost
from os2e.data.listing import files_at
from os2e.errors import UserError

Location = str | os.PathLike[str]
Content = bytes | bytearray | memoryview
DETECTOR_MANIFEST = "detector.json"
_USUAL_SHORT_SIDE = 256


class Moment(TypedDict):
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
    """A clip's best, for each of those events and for `closest`."""


class Options(TypedDict, total=False):
    fast: bool
    """Run one view of one stream, at some cost in accuracy."""
    exact: bool
    """Run the paper's 54 separate crops, with no shortcut."""
    explain: bool
    """Add `because`."""
    always_answer: bool
    """Never say that a file shows none of the events."""


class Input(NamedTuple):
    path: str
    source: str | bytes | None
    """A location, a file's content, or None for a folder that holds nothing."""


class Predictor(ABC):
    """A trained model. `os2e.load` opens one."""

    folder: Path
    events: list[str]
    reads_clips = False

    def predict(
        self, paths: Location | Iterable[Location], **options: Unpack[Options]
    ) -> list[Prediction]:
        """One prediction for each file named, or found in a folder or under an `s3://` prefix.

        The options are `fast`, `exact`, `explain` and `always_answer`: see `Options`.
        """
        return list(self.predict_each(paths, **options))

    def predict_each(
        self, paths: Location | Iterable[Location], **options: Unpack[Options]
    ) -> Iterator[Prediction]:
        """Like `predict`, but yields as it goes, so that an archive of any size fits in memory."""
        self.check(options)
        return self._answers(self._found(listed(paths)), options)

    def predict_files(
        self, files: Location | Iterable[Location], **options: Unpack[Options]
    ) -> Iterator[Prediction]:
        """Like `predict_each`, for what is known to be files: it spares S3 a request for each."""
        self.check(options)
        paths = (os.fspath(file) for file in listed(files))
        inputs = (Input(storage.printable(path), path) for path in paths)
        return self._answers(inputs, options)

    def predict_bytes(
        self, photos: Content | Iterable[Content], **options: Unpack[Options]
    ) -> list[Prediction]:
        """Like `predict`, for one file's content or several. Each `path` is the file's position."""
        self.check(options)
        each = [photos] if isinstance(photos, Content | str | os.PathLike) else photos
        inputs = (Input(str(place), _content(photo)) for place, photo in enumerate(each))
        return list(self._answers(inputs, options))

    def cost(self, content: bytes) -> float:
        """From its header, about how long a file takes to read, in megapixels of a plain PNG."""
        return decoding_cost(content, _USUAL_SHORT_SIDE)

    def check(self, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"predict has no option {min(unknown)!r}")
        if options.get("fast") and options.get("exact"):
            raise UserError("choose one of fast and exact")

    @abstractmethod
    def _answers(self, inputs: Iterable[Input], options: Options) -> Iterator[Prediction]: ...

    def _found(self, paths: Iterable[Location]) -> Iterator[Input]:
        for path in (os.fspath(path) for path in paths):
            file = None
            for file in files_at(path, clips=self.reads_clips):
                yield Input(storage.printable(file.location), file.location)
            if file is None:
                yield Input(storage.printable(path), None)


def is_detector(bundle: Path) -> bool:
    return (bundle / DETECTOR_MANIFEST).is_file()


def listed(paths: Location | Iterable[Location]) -> Iterable[Location]:
    if isinstance(paths, Content):
        raise TypeError("predict takes paths; for a file's content, use predict_bytes")
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def _content(photo: object) -> bytes:
    try:
        return photo if isinstance(photo, bytes) else bytes(memoryview(photo))  # type: ignore[arg-type]
    except TypeError as error:
        kind = type(photo).__name__
        raise TypeError(f"predict_bytes takes bytes, not {kind}; for paths, use predict") from error
