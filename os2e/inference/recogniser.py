"""The one path from a photo's bytes to an answer."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from os2e.arrays import FloatArray, Pixels
from os2e.data.decoding import UnreadablePhotoError, decode
from os2e.inference.ensemble import Ensemble, LoadedStream
from os2e.inference.predictor import Input, Options, Prediction, Predictor
from os2e.inference.settings import PAPER_VIEWS
from os2e.networks.devices import crops_per_pass, pick_device, within_memory
from os2e.parallel import ahead

_REASONS = 3


class Recogniser(Predictor):
    """A model of `os2e run`, which names the one event that a photo shows."""

    def __init__(self, folder: Path, *, device: str = "auto") -> None:
        self.ensemble = Ensemble(folder, pick_device(device))
        self.folder, self.manifest = folder, self.ensemble.manifest
        self.events = self.manifest.events

    def _answers(self, inputs: Iterable[Input], options: Options) -> Iterator[Prediction]:
        sides = self.manifest.short_side_px, *(PAPER_VIEWS.sizes_px if options.get("exact") else ())

        def decoded(photo: Input) -> tuple[Prediction, Pixels | None]:
            path, source = photo
            if source is None:
                return {"path": path, "error": "no photos found here"}, None
            try:
                return {"path": path}, decode(source, max(sides))
            except UnreadablePhotoError as error:
                return {"path": path, "error": str(error)}, None

        queue, device = ahead(decoded, inputs), self.ensemble.device
        while chunk := list(islice(queue, crops_per_pass(device))):
            if readable := [(answer, pixels) for answer, pixels in chunk if pixels is not None]:
                within_memory(partial(self._fill, readable, options), device)
            yield from (answer for answer, _ in chunk)

    def _fill(self, readable: list[tuple[Prediction, Pixels]], options: Options) -> None:
        photos, exact = [pixels for _, pixels in readable], options.get("exact", False)
        cascade = self.manifest.cascade(fast=options.get("fast", False), exact=exact)
        verdicts = cascade.verdicts(self.ensemble.read(photos, cascade, exact=exact))
        declined = self.manifest.declines(verdicts) & (not options.get("always_answer"))
        responses = self.ensemble.responses(photos) if options.get("explain") else {}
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
