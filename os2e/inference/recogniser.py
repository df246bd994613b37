"""The one path from a photo's bytes to an answer."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from os2e.arrays import FloatArray, Pixels
from os2e.data import storage
from os2e.data.decoding import UnreadablePhotoError, decode, read_photo
from os2e.data.listing import files_at
from os2e.errors import UserError
from os2e.inference.bundle import EVIDENCE, BundledStream, read_manifest
from os2e.inference.engine import FEATURES, Engine, Readout, open_engine
from os2e.inference.members import Scores, stream_of
from os2e.inference.rejection import affinity
from os2e.inference.settings import PAPER_VIEWS
from os2e.networks.devices import crops_per_pass, pick_device, within_memory
from os2e.parallel import ahead

Location = str | os.PathLike[str]
_RESPONSES = "responses"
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


class LoadedStream(NamedTuple):
    engine: Engine
    members: dict[str, Readout]
    responses: Readout
    concepts: list[str]
    prototypes: FloatArray
    lift: FloatArray


class Reading(NamedTuple):
    scores: Scores
    affinities: list[FloatArray]
    responses: dict[str, FloatArray]


class Recogniser:
    """A trained model. `os2e.load` opens one."""

    def __init__(self, folder: Path, *, device: str = "auto") -> None:
        self.folder, self.manifest = folder, read_manifest(folder)
        self.events = self.manifest.events
        self._device = pick_device(device)
        self._streams: dict[str, LoadedStream] = {}
        for name in self.manifest.fusion.streams:
            self.stream(name)

    def predict(
        self,
        paths: Location | Iterable[Location],
        *,
        exact: bool = False,
        explain: bool = False,
        always_answer: bool = False,
    ) -> list[Prediction]:
        """One prediction for each file named, or found in a folder or under an `s3://` prefix.

        `exact` runs the paper's 54 separate crops. `explain` adds `because`. `always_answer`
        never says that a photo shows none of the events.
        """
        each = self.predict_each(paths, exact=exact, explain=explain, always_answer=always_answer)
        return list(each)

    def predict_each(
        self,
        paths: Location | Iterable[Location],
        *,
        exact: bool = False,
        explain: bool = False,
        always_answer: bool = False,
    ) -> Iterator[Prediction]:
        """Like `predict`, but yields as it goes, so that an archive of any size fits in memory."""
        photos = _photos([paths] if isinstance(paths, str | os.PathLike) else paths)
        return self._answers(photos, exact, explain, always_answer)

    def predict_files(
        self,
        files: Iterable[str],
        *,
        exact: bool = False,
        explain: bool = False,
        always_answer: bool = False,
    ) -> Iterator[Prediction]:
        """Like `predict_each`, for what is known to be files: it spares S3 a request for each."""
        return self._answers(map(_named, files), exact, explain, always_answer)

    def predict_bytes(
        self,
        photos: Iterable[bytes],
        *,
        exact: bool = False,
        explain: bool = False,
        always_answer: bool = False,
    ) -> list[Prediction]:
        """Like `predict`, for files' contents. Each `path` is the photo's position."""
        named = ((str(place), partial(bytes, content)) for place, content in enumerate(photos))
        return list(self._answers(named, exact, explain, always_answer))

    def read(
        self, photos: Sequence[Pixels], *, exact: bool = False, explain: bool = False
    ) -> Reading:
        """Run the networks on decoded photos."""
        views = (PAPER_VIEWS if exact else self.manifest.inference.views).all
        voting = self.manifest.fusion.streams
        reading = Reading({}, [], {})
        for name in dict.fromkeys(voting + [s.name for s in self.manifest.streams if explain]):
            stream = self.stream(name)
            engine = stream.engine.exactly() if exact else stream.engine
            readouts = dict(stream.members)
            if self.manifest.rejection and name in voting:
                readouts[FEATURES] = engine.features
            if explain:
                readouts[_RESPONSES] = stream.responses
            values = engine.read(photos, views, readouts)
            if FEATURES in values:
                features = values.pop(FEATURES).mean(axis=1)
                reading.affinities.append(affinity(features, stream.prototypes))
            if explain:
                reading.responses[name] = values.pop(_RESPONSES).mean(axis=1)
            reading.scores.update(values)
        return reading

    def stream(self, name: str) -> LoadedStream:
        if name not in self._streams:
            bundled = next(stream for stream in self.manifest.streams if stream.name == name)
            try:
                self._streams[name] = self._load(bundled)
            except (OSError, SafetensorError) as error:
                raise UserError(f"{self.folder}: the bundle is damaged ({error})") from error
        return self._streams[name]

    def _load(self, stream: BundledStream) -> LoadedStream:
        folder, exact = self.folder / stream.name, self.manifest.inference.exact
        engine, source = open_engine(folder, stream.trained_blocks, self._device.type, exact=exact)
        members = {
            member: engine.member(self.folder / f"{member}.safetensors")
            for member in self.manifest.fusion.weights
            if stream_of(member) == stream.name
        }
        responses = Readout(engine.top, source.head.to(self._device).probabilities)
        evidence = load_file(folder / EVIDENCE)
        return LoadedStream(engine, members, responses, source.card.concepts, **evidence)

    def _answers(
        self,
        photos: Iterable[tuple[str, Callable[[], bytes]]],
        exact: bool,
        explain: bool,
        always_answer: bool,
    ) -> Iterator[Prediction]:
        short_side = max(self.manifest.short_side_px, *(PAPER_VIEWS.sizes_px if exact else [0]))

        def decoded(photo: tuple[str, Callable[[], bytes]]) -> tuple[Prediction, Pixels | None]:
            path, content = photo
            try:
                return {"path": path}, decode(content(), short_side)
            except UnreadablePhotoError as error:
                return {"path": path, "error": str(error)}, None

        queue = ahead(decoded, photos)
        while chunk := list(islice(queue, crops_per_pass(self._device))):
            if readable := [(answer, pixels) for answer, pixels in chunk if pixels is not None]:
                read = partial(self.read, [p for _, p in readable], exact=exact, explain=explain)
                reading = within_memory(read, self._device)
                self._fill([answer for answer, _ in readable], reading, always_answer)
            yield from (answer for answer, _ in chunk)

    def _fill(self, answers: list[Prediction], reading: Reading, always_answer: bool) -> None:
        probabilities = self.manifest.fusion.probabilities(reading.scores)
        declined = self.manifest.declines(reading.scores, reading.affinities)
        for place, answer in enumerate(answers):
            best = int(probabilities[place].argmax())
            answer["event"] = None if declined[place] and not always_answer else self.events[best]
            answer["closest"] = self.events[best]
            answer["scores"] = dict(zip(self.events, probabilities[place].tolist(), strict=True))
            if reading.responses:
                answer["because"] = {
                    name: _reasons(self.stream(name), responses[place], best)
                    for name, responses in reading.responses.items()
                }


def _reasons(stream: LoadedStream, response: FloatArray, event: int) -> list[str]:
    """The concepts that are both strong in the photo and commoner in the event than elsewhere."""
    support = response * stream.lift[event]
    return [stream.concepts[at] for at in np.argsort(-support)[:_REASONS] if support[at] > 0]


def _photos(paths: Iterable[Location]) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Each file's name, and how to get its bytes."""
    for path in (os.fspath(path) for path in paths):
        file = None
        for file in files_at(path):
            yield _named(file.location)
        if file is None:
            yield storage.printable(path), _no_photos


def _named(file: str) -> tuple[str, Callable[[], bytes]]:
    return storage.printable(file), partial(read_photo, file)


def _no_photos() -> bytes:
    raise UnreadablePhotoError("no photos found here")
