"""The cache of a trunk's frozen part: one pass a photo and view serves every regime and epoch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from os2e.arrays import FloatArray
from os2e.data.shelf import Shelf
from os2e.inference.settings import View


def activations_path(folder: Path, view: View) -> Path:
    return folder / f"activations-{view.name}.bin"


def cached_views(folder: Path, views: Sequence[View]) -> dict[View, Shelf]:
    """The shelves in `folder`, for those of `views` that have one."""
    paths = {view: activations_path(folder, view) for view in views if view.grid == 1}
    return {view: Shelf(path, np.float16) for view, path in paths.items() if path.exists()}


def packed(activations: Tensor) -> FloatArray:
    """Activations as they are stored: in half precision, a photo a row."""
    limit = torch.finfo(torch.float16).max
    return activations.float().clamp(-limit, limit).half().cpu().numpy()


def batched(photos: Sequence[FloatArray], device: torch.device) -> Tensor:
    """The inverse of `packed`."""
    batch = torch.from_numpy(np.stack(photos)).to(device).float()
    return batch.contiguous(memory_format=torch.channels_last) if batch.ndim == 4 else batch
