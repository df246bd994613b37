"""Run one stream's networks over photos: the frozen part once a view, then every top on it."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from os2e import progress
from os2e.arrays import FloatArray, IntArray, Pixels
from os2e.data.pack import Pack
from os2e.data.shelf import Shelf, ShelfWriter
from os2e.inference import activations, views
from os2e.inference.settings import CROP, View
from os2e.networks import int8
from os2e.networks.devices import crops_per_pass, mixed_precision, pick_device
from os2e.networks.heads import Head
from os2e.networks.settings import TrainedBlocks
from os2e.networks.sources import Source
from os2e.networks.tensors import load_modules
from os2e.networks.trunk import Top, Trunk, cut
from os2e.parallel import ahead

FEATURES = "features"


class Readout(NamedTuple):
    """Something to compute for every crop, from the features that `top` gives it."""

    top: Top
    function: Callable[[Tensor], Tensor]


class _Batch(NamedTuple):
    places: Sequence[int]
    activations: Tensor
    whole_shape: tuple[int, ...] | None = None
    """The view's (height, width), if its crops are yet to be pooled from the feature map."""


class Engine:
    """Each crop is a separate input. With `exact`, it is in float32 and never from a cache."""

    def __init__(self, trunk: Trunk, device: torch.device, *, exact: bool = False) -> None:
        self.device, self.exact = device, exact
        self.frozen, self.top = trunk.frozen, trunk.top
        for part in (self.frozen, self.top):
            part.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.convolutional, self._pools = trunk.convolutional, False
        self._encoder: nn.Module = self.frozen

    def exactly(self) -> "Engine":
        """The same networks, run with `exact`."""
        return Engine(Trunk(self.frozen, self.top, self.convolutional), self.device, exact=True)

    def in_int8(self, ranges: int8.Calibration) -> "Engine":
        """The same networks with their frozen part in 8 bits, for a CPU that has the kernels."""
        engine = copy.copy(self)
        tensors = {layer: torch.from_numpy(extremes) for layer, extremes in ranges.items()}
        engine._encoder = int8.quantised(self.frozen, tensors)
        return engine

    def pooling(self) -> "Engine":
        """The same networks, run once a view if convolutional: a crop is a window of the map."""
        engine = copy.copy(self)
        engine._pools = self.convolutional
        return engine

    def measure_ranges(self, photos: Sequence[Pixels], among: Sequence[View]) -> int8.Calibration:
        """For `in_int8`, from one random crop of each photo."""
        rng = np.random.default_rng(0)
        crops = [rng.choice(views.crops(p, among[rng.choice(len(among))])) for p in photos]
        found = int8.measure_ranges(self.frozen, torch.from_numpy(np.stack(crops)).split(16))
        return {layer: extremes.numpy() for layer, extremes in found.items()}

    @property
    def features(self) -> Readout:
        """The source network's own features, L2-normalised."""
        return Readout(self.top, partial(F.normalize, dim=-1))

    def load_network(self, path: Path) -> tuple[Top, Head]:
        """An event network's top and head. A file with no top uses the source's."""
        states = load_modules(path)
        top = self.top
        if "top" in states:
            top = copy.deepcopy(top)
            top.load_state_dict(states["top"])
        return top, Head.stored(states["head"]).to(self.device)

    def member(self, path: Path) -> Readout:
        top, head = self.load_network(path)
        return Readout(top, head.probabilities)

    @torch.no_grad()
    def encode(self, pixels: Pixels) -> Tensor:
        """(crops, height, width, 3) -> the frozen part's activations."""
        with mixed_precision(self.device, enabled=not self.exact):
            encoded: Tensor = self._encoder(torch.from_numpy(pixels).to(self.device))
        return encoded

    def read(
        self, photos: Sequence[Pixels], all_views: Sequence[View], readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """Each readout's mean over a view's crops: (photos, views, values)."""
        return _by_view([self._read(self._encoded(photos, v), v, readouts) for v in all_views])

    def read_pack(
        self,
        pack: Pack,
        rows: IntArray,
        all_views: Sequence[View],
        readouts: Mapping[str, Readout],
        *,
        cached: Mapping[View, Shelf] | None = None,
        keep: Mapping[View, ShelfWriter] | None = None,
    ) -> Iterator[dict[str, FloatArray]]:
        """`read`, a chunk of rows at a time, from `cached` activations or into `keep`."""
        size = crops_per_pass(self.device)
        for start in progress.tracked(range(0, len(rows), size)):
            chunk = rows[start : start + size].tolist()
            results = []
            for view in all_views:
                if cached and view in cached and not self.exact:
                    stored = activations.batched([cached[view][row] for row in chunk], self.device)
                    batches = iter([_Batch(range(len(chunk)), stored)])
                else:
                    photos = [pack.pixels[row] for row in chunk]
                    batches = self._encoded(photos, view, (keep or {}).get(view))
                results.append(self._read(batches, view, readouts))
            yield _by_view(results)

    def _encoded(
        self, photos: Sequence[Pixels], view: View, keep: ShelfWriter | None = None
    ) -> Iterator[_Batch]:
        pooled = self._pools and view.grid > 1
        waiting = defaultdict(list)
        resized = ahead(partial(views.whole if pooled else views.crops, view=view), photos)
        for place, pixels in enumerate(resized):
            waiting[pixels.shape].append((place, pixels))
        for shape, alike in waiting.items():
            step = max(1, crops_per_pass(self.device) * CROP**2 // int(np.prod(shape[:3])))
            for start in range(0, len(alike), step):
                places, stacks = zip(*alike[start : start + step], strict=True)
                encoded = self.encode(np.concatenate(stacks))
                if keep:
                    for photo in activations.packed(encoded):
                        keep.add(photo)
                yield _Batch(places, encoded, shape[1:3] if pooled else None)

    @torch.no_grad()
    def _read(
        self, batches: Iterator[_Batch], view: View, readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        places: list[int] = []
        values = defaultdict(list)
        for batch in batches:
            places += batch.places
            tops = {readout.top for readout in readouts.values()}
            features = {top: self._crop_features(top, batch, view.grid) for top in tops}
            for name, (top, function) in readouts.items():
                values[name].append(
                    function(features[top]).unflatten(0, (-1, view.grid**2)).mean(1)
                )
        order = np.argsort(places)
        return {name: torch.cat(parts).cpu().numpy()[order] for name, parts in values.items()}

    def _crop_features(self, top: Top, batch: _Batch, grid: int) -> Tensor:
        with mixed_precision(self.device, enabled=not self.exact):
            maps = top.body(batch.activations)
            if batch.whole_shape:
                down, across = (
                    torch.from_numpy(views.crop_windows(side, cells, grid)).to(maps)
                    for side, cells in zip(batch.whole_shape, maps.shape[2:], strict=True)
                )
                maps = torch.einsum("ncyx,iy,jx->nijc", maps, down, across)
                maps = maps.flatten(0, 2)[:, :, None, None]
            features: Tensor = top.readout(maps)
        return features.float()


def open_engine(
    folder: Path, trained_blocks: TrainedBlocks, device: str, *, exact: bool = False
) -> tuple[Engine, Source]:
    """An engine for the source network saved in `folder`."""
    source = Source.load(folder)
    return Engine(cut(source, trained_blocks), pick_device(device), exact=exact), source


def joined(chunks: Iterator[dict[str, FloatArray]]) -> dict[str, FloatArray]:
    """The chunks of `Engine.read_pack` as whole arrays."""
    parts = list(chunks)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _by_view(results: list[dict[str, FloatArray]]) -> dict[str, FloatArray]:
    return {name: np.stack([view[name] for view in results], axis=1) for name in results[0]}
