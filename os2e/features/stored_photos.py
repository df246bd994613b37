"""Run networks on photos whose features are stored, by the cheapest way that is open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from os2e import progress
from os2e.arrays import Array, FloatArray, IntArray
from os2e.backbones.devices import crops_per_pass
from os2e.backbones.engine import Engine, Readout, by_view
from os2e.backbones.views import View
from os2e.features.filling import StoredFeatures
from os2e.features.names import ACTIVATIONS, EMBEDDING, PIXELS, feature_name


@dataclass(frozen=True)
class StoredPhotos:
    """Some photos as one stream stored them. A *row* is a photo's place in `digests`."""

    features: StoredFeatures
    stream: str
    digests: Sequence[str]

    def stored(self, kind: str, rows: IntArray, view: View | None = None) -> list[Array]:
        """The PIXELS of some rows, or their EMBEDDING or ACTIVATIONS of a view."""
        digests = [self.digests[row] for row in rows]
        self.features.encoded.update(digests if kind == PIXELS else ())
        return self.features.read(feature_name(self.stream, kind, view), digests)

    def read(
        self, engine: Engine, rows: IntArray, view: View, readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """Each readout's mean over the view's crops: (rows, values)."""

        def has(kind: str) -> bool:
            return feature_name(self.stream, kind, view) in self.features and not engine.pools(view)

        if has(EMBEDDING) and all(readout.top is engine.top for readout in readouts.values()):
            found = engine.from_embeddings(self.stored(EMBEDDING, rows, view), readouts)
        elif has(ACTIVATIONS) and not engine.exact:
            found = engine.from_activations(self.stored(ACTIVATIONS, rows, view), readouts)
        else:
            found = engine.outputs(self.stored(PIXELS, rows), view, readouts)
        return {name: crops.mean(axis=1) for name, crops in found.items()}

    def read_views(
        self, engine: Engine, rows: IntArray, views: Sequence[View], readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """`read` on any number of rows and views: (rows, views, values)."""
        size = crops_per_pass(engine.device)
        parts = [
            by_view([self.read(engine, rows[start : start + size], v, readouts) for v in views])
            for start in progress.tracked(range(0, len(rows), size))
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in readouts}
