"""Features of photos from a pretrained backbone, with no model trained."""

from functools import lru_cache, partial

import numpy as np

from os2e.arrays import FloatArray
from os2e.backbones.devices import crops_per_pass, pick_device, within_memory
from os2e.backbones.engine import Engine
from os2e.backbones.files import source_digests
from os2e.backbones.settings import SourceSettings
from os2e.backbones.sources import build_source
from os2e.backbones.views import CENTRE_CROP
from os2e.data.settings import PhotoSettings
from os2e.inference.inputs import Pictures, inputs_of
from os2e.inference.photo_batches import Photo, PhotoBatch
from os2e.parallel import chunks


def embed_photos(images: Pictures, model: str, device: str) -> FloatArray:
    """See `os2e.embed`."""
    source = SourceSettings(model=model)
    engine = _engine(source, tuple(source_digests(source).values()), device)
    found = [np.empty((0, engine.head.weight.shape[1]), dtype=np.float32)]
    for chunk in chunks(inputs_of(images), crops_per_pass(engine.device)):
        batch = PhotoBatch([Photo(*each) for each in chunk], PhotoSettings().short_side_px)
        read = partial(
            batch.read, engine, np.arange(len(chunk)), CENTRE_CROP, {"": engine.features}
        )
        found.append(within_memory(read, engine.device)[""])
    return np.concatenate(found)


@lru_cache(maxsize=1)
def _engine(source: SourceSettings, files: tuple[str, ...], device: str) -> Engine:
    """Kept for the next call, while the model's `files` have the same digests."""
    return Engine(build_source(source), "all", pick_device(device))
