"""The features that frozen heads learn from. Reading them needs no network."""

from collections.abc import Sequence

import numpy as np

from os2e.arrays import FloatArray, unit_rows
from os2e.backbones.views import View
from os2e.features.filling import StoredFeatures
from os2e.features.names import EMBEDDING, feature_name
from os2e.parallel import chunks


def mean_embeddings(
    stored: StoredFeatures, stream: str, views: Sequence[View], digests: Sequence[str]
) -> FloatArray:
    """The mean of the L2-normalised embeddings of all the views' crops: (photos, features)."""
    names = [feature_name(stream, EMBEDDING, view) for view in views]
    crops = (
        np.hstack([stored.read(name, some) for name in names]) for some in chunks(digests, 256)
    )
    return np.concatenate([unit_rows(some).mean(axis=1) for some in crops])
