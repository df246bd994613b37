"""New photos for a recogniser: decoded when a network needs them, and perhaps not at all."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from threading import Semaphore

import numpy as np

from os2e.arrays import FloatArray, IntArray, Pixels
from os2e.backbones.engine import Engine, Readout
from os2e.backbones.views import View
from os2e.data.dataset import Item
from os2e.errors import UserError
from os2e.features.filling import Writer
from os2e.features.names import ACTIVATIONS, EMBEDDING
from os2e.features.photos import decoded_side, output_key
from os2e.features.store import Table
from os2e.media.decoding import UnreadablePhotoError, decode, open_photo
from os2e.parallel import ahead


@dataclass
class Photo:
    """A photo's file or its content, and its pixels at each size that has been asked for."""

    item: Item
    content: bytes | None = None
    _pixels: dict[int, Pixels] = field(default_factory=dict)

    def is_decoded(self, short_side: int) -> bool:
        """Whether `pixels` has nothing left to do."""
        return short_side in self._pixels

    def pixels(self, short_side: int, cores: Semaphore | None = None) -> Pixels:
        """Raises UnreadablePhotoError. It takes one of any `cores` once the file has arrived."""
        if not self.is_decoded(short_side):
            source = str(self.item.location) if self.content is None else self.content
            with open_photo(source, self.item.etag) as file, cores or nullcontext():
                self._pixels[short_side] = decode(file, short_side)
        return self._pixels[short_side]


@dataclass(frozen=True)
class PhotoBatch:
    """Photos that are known to be readable. They are decoded to `short_side_px` at least."""

    photos: Sequence[Photo]
    short_side_px: int

    def read(
        self, engine: Engine, rows: IntArray, view: View, readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """Each readout's mean over the view's crops: (rows, values)."""
        found = engine.outputs(self._pixels(engine, rows, view), view, readouts)
        return {name: crops.mean(axis=1) for name, crops in found.items()}

    def _pixels(self, engine: Engine, rows: IntArray, view: View) -> list[Pixels]:
        side, photos = (
            decoded_side(engine, view, self.short_side_px),
            [self.photos[r] for r in rows],
        )

        def pixels(photo: Photo) -> Pixels:
            try:
                return photo.pixels(side)
            except UnreadablePhotoError as error:
                raise UserError(f"{photo.item.path}: {error}") from error

        # Most are decoded already, and threads would wait behind those that decode the next batch.
        each = map if all(photo.is_decoded(side) for photo in photos) else ahead
        return list(each(pixels, photos))


@dataclass
class OutputCache:
    """The feature store's tables as a recogniser uses them on an archive.

    A photo's embedding serves every frozen member of every model on that backbone. A fine-tuned
    member needs the activations, and where those are large its own probabilities are kept instead.
    """

    writer: Writer
    members: Mapping[str, str]
    """The digests of the members' files, by name."""
    _tables: dict[str, Table] = field(default_factory=dict)

    def table(self, key: str) -> Table:
        """The table as it was when first asked for."""
        if key not in self._tables:
            self._tables |= self.writer.store.tables([key])
        return self._tables[key]


@dataclass(frozen=True)
class CachedPhotoBatch(PhotoBatch):
    """Photos whose outputs are looked up in the feature store first, and added to it if new."""

    cache: OutputCache

    def read(
        self, engine: Engine, rows: IntArray, view: View, readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """Each readout's mean over the view's crops: (rows, values)."""
        if view.grid > 1:  # so many crops' embeddings would outweigh the photo
            return super().read(engine, rows, view, readouts)
        tuned = {name: each for name, each in readouts.items() if each.top is not engine.top}
        kept = {EMBEDDING: engine.embedding}
        kept |= {ACTIVATIONS: engine.activations} if engine.has_small_activations else tuned
        outputs = {name: self.cache.members.get(name, name) for name in kept}
        keys = {
            n: output_key(engine, view, self.short_side_px, each) for n, each in outputs.items()
        }
        digests = np.array([self.photos[row].item.digest for row in rows])
        has = {name: self.cache.table(key).has(digests.tolist()) for name, key in keys.items()}
        held = np.all([*has.values()], axis=0)
        found = {n: self.cache.table(key).read(digests[held].tolist()) for n, key in keys.items()}
        if not held.all():
            new = engine.outputs(
                self._pixels(engine, rows[~held], view), view, kept, repeatable=True
            )
            for name, key in keys.items():
                found[name] += list(new[name])
                lacking = ~has[name][~held]
                for row, array in zip(rows[~held][lacking], new[name][lacking], strict=True):
                    self.cache.writer.add(self.photos[row].item, {key: array})
        frozen = {name: each for name, each in readouts.items() if name not in tuned}
        crops = engine.from_embeddings(found[EMBEDDING], frozen)
        if ACTIVATIONS in kept:
            crops |= engine.from_activations(found[ACTIVATIONS], tuned)
        else:
            crops |= {name: np.stack(found[name]) for name in tuned}
        order = np.argsort(np.argsort(~held, kind="stable"))
        return {name: values.mean(axis=1)[order] for name, values in crops.items()}
