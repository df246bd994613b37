"""What the store keeps of a photo, and the extractor that computes it from one decoding."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from threading import Semaphore
from typing import BinaryIO

import numpy as np

from os2e.arrays import Pixels
from os2e.backbones.devices import crops_per_pass, photos_ahead, within_memory
from os2e.backbones.engine import Engine
from os2e.backbones.views import View, scaled
from os2e.data.dataset import Item
from os2e.data.duplicates import fingerprint
from os2e.features.filling import Features
from os2e.features.names import (
    ACTIVATIONS,
    EMBEDDING,
    FINGERPRINT,
    PIXELS,
    SHA256,
    THUMBNAIL,
    feature_name,
)
from os2e.features.settings import StreamFeatures
from os2e.keys import digest, feature_code_digest
from os2e.media.decoding import UnreadablePhotoError, decode, open_photo, thumbnail
from os2e.parallel import DOWNLOADS, THREADS, ahead, chunks


def decoded_side(engine: Engine, view: View, least_side_px: int) -> int:
    """The short side that a photo is decoded to for a view. Its own size saves a resampling."""
    return scaled(max(least_side_px, view.size), engine.crop_px)


def output_key(engine: Engine, view: View, least_side_px: int, output: str) -> str:
    """The key of the table of one `output`, such as EMBEDDING, of a backbone on a view."""
    side = decoded_side(engine, view, least_side_px)
    return digest([feature_code_digest(__name__), engine.identity(view), side, output])


class PhotoExtractor:
    """Computes each photo's thumbnail and fingerprint, and what every stream stores of it."""

    def __init__(
        self,
        engines: Mapping[str, Engine],
        streams: Mapping[str, StreamFeatures],
        least_side_px: int,
    ) -> None:
        self._engines, self._streams, self._side = engines, streams, least_side_px
        self._sides: dict[str, int] = {}
        """The short side of the PIXELS that a stream keeps, and of those behind each view."""
        code = feature_code_digest(__name__)
        self.keys = {n: digest([code, n, least_side_px]) for n in (THUMBNAIL, FINGERPRINT, SHA256)}
        for stream, kept in streams.items():
            engine, pixels = engines[stream], feature_name(stream, PIXELS)
            if kept.pixels_side_px:
                self._sides[pixels] = scaled(kept.pixels_side_px, engine.crop_px)
                self.keys[pixels] = digest([code, PIXELS, self._sides[pixels]])
            for view in kept.views:
                side = decoded_side(engine, view, least_side_px)
                self._sides[feature_name(stream, PIXELS, view)] = side
                for output in (EMBEDDING, ACTIVATIONS)[: 1 + kept.activations]:
                    key = output_key(engine, view, least_side_px, output)
                    self.keys[feature_name(stream, output, view)] = key

    def extract(self, items: Sequence[Item], names: frozenset[str]) -> Iterator[Features | str]:
        """For each photo, at least the features named, or why it cannot be read."""
        device = next(iter(self._engines.values())).device
        read = partial(self._decoded, Semaphore(THREADS))
        decoded = ahead(read, items, depth=photos_ahead(device), threads=DOWNLOADS)
        for chunk in chunks(decoded, crops_per_pass(device)):
            if readable := [each for each in chunk if not isinstance(each, str)]:
                within_memory(partial(self._add_outputs, readable, names), device)
            yield from chunk

    def _decoded(self, cores: Semaphore, item: Item) -> Features | str:
        try:
            with open_photo(str(item.location), item.etag) as file, cores:
                return self._without_networks(file)
        except UnreadablePhotoError as error:
            return str(error)

    def _without_networks(self, file: BinaryIO) -> Features:
        sha256 = hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
        pixels = {side: decode(file, side) for side in {self._side, *self._sides.values()}}
        return {
            SHA256: np.frombuffer(sha256, np.uint8),
            FINGERPRINT: fingerprint(pixels[self._side]),
            THUMBNAIL: np.frombuffer(thumbnail(pixels[self._side], (240, 180), 80), np.uint8),
            **{name: pixels[side] for name, side in self._sides.items()},
        }

    def _add_outputs(self, photos: list[Features], names: frozenset[str]) -> None:
        for stream, engine in self._engines.items():
            for view in self._streams[stream].views:
                pixels: list[Pixels] = [p[feature_name(stream, PIXELS, view)] for p in photos]
                readouts = {
                    feature_name(stream, EMBEDDING, view): engine.embedding,
                    feature_name(stream, ACTIVATIONS, view): engine.activations,
                }
                wanted = {name: readout for name, readout in readouts.items() if name in names}
                found = engine.outputs(pixels, view, wanted, repeatable=True) if wanted else {}
                for place, photo in enumerate(photos):
                    photo |= {name: values[place] for name, values in found.items()}
