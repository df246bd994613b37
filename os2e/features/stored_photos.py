"""Run networks on photos whose features are stored, by the cheapest way that is open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from os2e import progress
from os2e.arrays import Array, FloatArray, IntArray
from os2e.backbones.devices import crops_per_pass
from os2e.backbones.engine import Engine, Readout, by_view
from os2e.backbones.views import View
from os2e.features.filling import StoredFeatures
from os2e.features.names import ACTIVATIONS, EMBEDDING, PIXELS, feature_name
from os2e.parallel import ahead

_Computation = Callable[[], dict[str, FloatArray]]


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
        (compute,) = self._loaded(engine, [view], readouts, rows)
        return _mean_over_crops(compute())

    def read_views(
        self, engine: Engine, rows: IntArray, views: Sequence[View], readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """`read` on any number of rows and views: (rows, views, values)."""
        size, parts = crops_per_pass(engine.device), []
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        for loaded in ahead(partial(self._loaded, engine, views, readouts), batches, depth=1):
            parts.append(by_view([_mean_over_crops(compute()) for compute in loaded]))
            progress.report(len(parts), len(batches))
        return {name: np.concatenate([part[name] for part in parts]) for name in readouts}

    def _loaded(
        self, engine: Engine, views: Sequence[View], readouts: Mapping[str, Readout], rows: IntArray
    ) -> list[_Computation]:
        """Read what each view needs from the store. The pixels serve every view that needs them."""
        pixels = cache(partial(self.stored, PIXELS, rows))
        is_frozen = all(readout.top is engine.top for readout in readouts.values())

        def has(kind: str, view: View) -> bool:
            return feature_name(self.stream, kind, view) in self.features and not engine.pools(view)

        def loaded(view: View) -> _Computation:
            if has(EMBEDDING, view) and is_frozen:
                return partial(engine.from_embeddings, self.stored(EMBEDDING, rows, view), readouts)
            if has(ACTIVATIONS, view) and not engine.exact:
                activations = self.stored(ACTIVATIONS, rows, view)
                return partial(engine.from_activations, activations, readouts)
            return partial(engine.outputs, pixels(), view, readouts)

        return list(map(loaded, views))


def _mean_over_crops(outputs: dict[str, FloatArray]) -> dict[str, FloatArray]:
    return {name: crops.mean(axis=1) for name, crops in outputs.items()}
