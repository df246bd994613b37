"""The one path from a photo's bytes to an answer."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NotRequired, TypedDict, Unpack

import numpy as np

from os2e.arrays import FloatArray, Pixels
from os2e.data import storage
from os2e.data.decoding import UnreadablePhotoError, decode, read_photo
from os2e.data.listing import files_at
from os2e.errors import UserError
from os2e.inference.ensemble import Ensemble, LoadedStream
from os2e.inference.settings import PAPER_VIEWS
from os2e.networks.devices import crops_per_pass, pick_device, within_memory
from os2e.parallel import ahead

Location = str | os.PathLike[str]
_Photo = tuple[str, Callable[[], bytes]]
"""A name, and how to get the bytes."""
_REASONS = 3


class Prediction(TypedDict):
    """`path` with either `error`, or `event`, `closest` and `scores`."""

    path: str
    error: NotRequired[str]
    event: NotRequired[str | None]
    """None for a photo that shows none of the events."""
    closest: NotRequired[str]
    """The event with the highest score, whatever `event` is."""
    scores: NotRequired[dict[str, float]]
    because: NotRequired[dict[str, list[str]]]
    """By stream, the concepts in the photo that speak most for `closest`."""


class Options(TypedDict, total=False):
    fast: bool
    """Run one view of one stream, at some cost in accuracy."""
    exact: bool
    """Run the paper's 54 separate crops, with no shortcut."""
    explain: bool
    """Add `because`."""
    always_answer: bool
    """Never say that a photo shows none of the events."""


@dataclass(frozen=True, kw_only=True)
class _Asked:
    fast: bool = False
    exact: bool = False
    explain: bool = False
    always_answer: bool = False

    def __post_init__(self) -> None:
        if self.fast and self.exact:
            raise UserError("choose one of fast and exact")


class Recogniser:
    """A trained model. `os2e.load` opens one."""

    def __init__(self, folder: Path, *, device: str = "auto") -> None:
        self.ensemble = Ensemble(folder, pick_device(device))
        self.folder, self.manifest = folder, self.ensemble.manifest
        self.events = self.manifest.events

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
        photos = _photos([paths] if isinstance(paths, str | os.PathLike) else paths)
        return self._answers(photos, _Asked(**options))

    def predict_files(
        self, files: Iterable[str], **options: Unpack[Options]
    ) -> Iterator[Prediction]:
        """Like `predict_each`, for what is known to be files: it spares S3 a request for each."""
        return self._answers(map(_named, files), _Asked(**options))

    def predict_bytes(
        self, photos: Iterable[bytes], **options: Unpack[Options]
    ) -> list[Prediction]:
        """Like `predict`, for files' contents. Each `path` is the photo's position."""
        named = ((str(place), partial(bytes, content)) for place, content in enumerate(photos))
        return list(self._answers(named, _Asked(**options)))

    def _answers(self, photos: Iterable[_Photo], asked: _Asked) -> Iterator[Prediction]:
        sides = self.manifest.short_side_px, *(PAPER_VIEWS.sizes_px if asked.exact else ())

        def decoded(photo: _Photo) -> tuple[Prediction, Pixels | None]:
            path, content = photo
            try:
                return {"path": path}, decode(content(), max(sides))
            except UnreadablePhotoError as error:
                return {"path": path, "error": str(error)}, None

        queue, device = ahead(decoded, photos), self.ensemble.device
        while chunk := list(islice(queue, crops_per_pass(device))):
            if readable := [(answer, pixels) for answer, pixels in chunk if pixels is not None]:
                within_memory(partial(self._fill, readable, asked), device)
            yield from (answer for answer, _ in chunk)

    def _fill(self, readable: list[tuple[Prediction, Pixels]], asked: _Asked) -> None:
        photos = [pixels for _, pixels in readable]
        cascade = self.manifest.cascade(fast=asked.fast, exact=asked.exact)
        verdicts = cascade.verdicts(self.ensemble.read(photos, cascade, exact=asked.exact))
        declined = self.manifest.declines(verdicts) & (not asked.always_answer)
        responses = self.ensemble.responses(photos) if asked.explain else {}
        for place, (answer, _) in enumerate(readable):
            scores = verdicts.probabilities[place]
            best = int(scores.argmax())
            answer["event"] = None if declined[place] else self.events[best]
            answer["closest"] = self.events[best]
            answer["scores"] = dict(zip(self.events, scores.tolist(), strict=True))
            if responses:
                answer["because"] = {
                    name: _reasons(self.ensemble.stream(name), found[place], best)
                    for name, found in responses.items()
                }


def _reasons(stream: LoadedStream, response: FloatArray, event: int) -> list[str]:
    """The concepts that are both strong in the photo and commoner in the event than elsewhere."""
    support = response * stream.lift[event]
    return [stream.concepts[at] for at in np.argsort(-support)[:_REASONS] if support[at] > 0]


def _photos(paths: Iterable[Location]) -> Iterator[_Photo]:
    for path in (os.fspath(path) for path in paths):
        file = None
        for file in files_at(path):
            yield _named(file.location)
        if file is None:
            yield storage.printable(path), _no_photos


def _named(file: str) -> _Photo:
    return storage.printable(file), partial(read_photo, file)


def _no_photos() -> bytes:
    raise UnreadablePhotoError("no photos found here")
