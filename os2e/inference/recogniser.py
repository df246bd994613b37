"""The one path from a photo's bytes to an answer."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Semaphore

import numpy as np
import torch

from os2e.arrays import FloatArray
from os2e.backbones.devices import photos_ahead, pick_device, within_memory
from os2e.backbones.views import PAPER_VIEWS
from os2e.features.filling import Writer
from os2e.features.names import EMBEDDING
from os2e.features.photos import decoded_side, output_key
from os2e.files.digests import path_digests
from os2e.inference.ensemble import Ensemble, LoadedStream
from os2e.inference.inputs import Input
from os2e.inference.paths import Cascade, Decisions, InferencePath
from os2e.inference.photo_batches import CachedPhotoBatch, OutputCache, Photo, PhotoBatch
from os2e.inference.predictor import Options, Prediction, Predictor
from os2e.media.decoding import UnreadablePhotoError
from os2e.parallel import DOWNLOADS, THREADS, ahead, chunks, one_blas_thread
from os2e.transfer.members import stream_of

_REASONS = 3


class Recogniser(Predictor):
    """A model of `os2e run`, which names the one event that a photo shows."""

    def __init__(self, folder: Path, *, device: str = "auto") -> None:
        self.ensemble = Ensemble(folder, pick_device(device))
        self.folder, self.manifest = folder, self.ensemble.manifest
        self.events = self.manifest.events
        self._cache: OutputCache | None = None

    def warm_up(self) -> None:
        """Compile the networks. Their threads get the caller's priority."""
        for stream in {stream_of(member) for member in self.manifest.members}:
            engine = self.ensemble.stream(stream).engine
            shape = 1, engine.crop_px, engine.crop_px, 3
            engine.encode(torch.zeros(shape, dtype=torch.uint8, device=engine.device))

    def _answers(
        self, inputs: Iterable[Input], options: Options, writer: Writer | None = None
    ) -> Iterator[Prediction]:
        side, views = self.manifest.short_side_px, self.manifest.inference.views.all
        cache = self._cache_for(writer) if writer else None
        # What every photo needs first tells whether it has been read before, and so is readable.
        first = self.manifest.cascade(fast=options.get("fast", False)).paths[0].fusion
        engine = self.ensemble.stream(stream := first.streams[0]).engine
        view = views[self.manifest.places(stream, first)[0]]
        known = cache and cache.table(output_key(engine, view, side, EMBEDDING))

        cores = Semaphore(THREADS)

        def opened(each: Input) -> tuple[Prediction, Photo | None]:
            answer, photo = Prediction(path=each.item.path), Photo(*each)
            if each.is_nothing:
                return answer | {"error": "no photos found here"}, None
            try:
                if not (known and known.has([each.item.digest])[0]):
                    photo.pixels(decoded_side(engine, view, side), cores)
            except UnreadablePhotoError as error:
                return answer | {"error": str(error)}, None
            return answer, photo

        size = (engine.exactly() if options.get("exact") else engine).batch_crops
        decoded = ahead(opened, inputs, depth=photos_ahead(engine.device), threads=DOWNLOADS)
        for chunk in chunks(decoded, size):
            if photos := [photo for _, photo in chunk if photo]:
                batch = CachedPhotoBatch(photos, side, cache) if cache else PhotoBatch(photos, side)
                answers = [answer for answer, photo in chunk if photo]
                within_memory(partial(self._fill, answers, batch, options), engine.device)
            yield from (answer for answer, _ in chunk)

    def _cache_for(self, writer: Writer) -> OutputCache:
        """One cache serves all the parts of an archive, as its indexes are slow to load."""
        if not self._cache or self._cache.writer is not writer:
            members = self.manifest.members
            digests = path_digests(self.folder / f"{member}.safetensors" for member in members)
            self._cache = OutputCache(writer, dict(zip(members, digests, strict=True)))
        return self._cache

    def _decisions(self, batch: PhotoBatch, options: Options) -> Decisions:
        """What is said of these photos. Stored ones get every embedding, for later models' sake."""
        rows = np.arange(len(batch.photos))
        cascade = self.manifest.cascade(fast=options.get("fast", False))
        if not options.get("exact") or self.manifest.is_exact:
            whole = isinstance(batch, CachedPhotoBatch)
            return cascade.decisions(
                self.ensemble.read(lambda _: batch, rows, cascade, whole=whole)
            )
        fusion = self.manifest.fusion.model_copy(update={"views": None})
        large = replace(batch, short_side_px=max(batch.short_side_px, *PAPER_VIEWS.sizes_px))
        paper = Cascade(InferencePath(fusion=fusion, rejection=None))
        crops = self.ensemble.read(lambda _: large, rows, paper, exact=True)
        # "None of these" holds only for the views that its threshold was fitted on.
        usual = self.ensemble.read(lambda _: batch, rows, Cascade(cascade.full))
        return cascade.full.decisions(usual, fusion.probabilities(crops.scores))

    def _fill(self, answers: list[Prediction], batch: PhotoBatch, options: Options) -> None:
        with one_blas_thread():
            rows, decisions = np.arange(len(answers)), self._decisions(batch, options)
        always = options.get("always_answer", False)
        declined = self.manifest.declines(decisions) & (not always)
        responses = self.ensemble.responses(batch, rows) if options.get("explain") else {}
        for place, answer in enumerate(answers):
            scores = (decisions.probabilities if always else decisions.shown)[place]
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
    support, concepts = response * stream.lift[event], stream.engine.card.concepts
    return [concepts[at] for at in np.argsort(-support)[:_REASONS] if support[at] > 0]
