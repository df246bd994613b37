"""Run a backbone on photos: its frozen part once a view, then any number of tops and heads."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from torch import Tensor

from os2e.arrays import FloatArray, Pixels
from os2e.backbones import int8, views
from os2e.backbones.devices import (
    crops_per_pass,
    full_precision,
    low_precision,
    mixed_precision,
    pick_device,
)
from os2e.backbones.heads import Head
from os2e.backbones.settings import TrainedBlocks
from os2e.backbones.sources import Source
from os2e.backbones.staging import StagedBatch, finish_downloads, start_download
from os2e.backbones.tensors import load_modules
from os2e.backbones.trunk import Top, cut
from os2e.backbones.views import View
from os2e.backbones.vit_tops import ResidualMlp
from os2e.keys import array_digest, digest
from os2e.parallel import ahead, chunks

FEATURES = "features"
"""The usual name of the readout `Engine.features`."""
RANGES = "int8.safetensors"
"""Beside a source network that can run in 8 bits: the ranges of its activations."""

_REPEATABLE_CROPS = 8
_INT8_BATCHES = 4
"""Batches are this much larger in 8 bits, where cores idle at the end of each."""
_NOT_IN_FEATURES = {"origin", "licence", "concepts", "concept_ids", "built_in_words", "flops"}


class Readout(NamedTuple):
    """Something to compute for every crop, from the features that `top` gives it."""

    top: Top | None
    """None stands for the frozen part's activations."""
    function: Callable[[Tensor], Tensor]


class Engine:
    """A source network on a device, cut before its last `trained_blocks` blocks.

    With `exact` it runs in float32. With `ranges`, its frozen part runs in 8 bits where it can.
    """

    def __init__(
        self,
        source: Source,
        trained_blocks: TrainedBlocks,
        device: torch.device,
        *,
        exact: bool = False,
        ranges: int8.Calibration | None = None,
    ) -> None:
        trunk = cut(source, trained_blocks)
        self.card, self.crop_px, self.head = (
            source.card,
            source.card.crop_px,
            source.head.to(device),
        )
        self.frozen, self.top, self.convolutional = trunk.frozen, trunk.top, trunk.convolutional
        for part in (self.frozen, self.top):
            part.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device, self.exact, self._pooling = device, exact, False
        self.can_int8 = bool(ranges) and int8.supports(self.frozen)
        """Whether its frozen part would run in 8 bits on the CPU."""
        self._ranges = ranges if self.can_int8 and device.type == "cpu" else None
        self._quantised = cache(partial(int8.quantised, self.frozen, ranges or {}))

        self.activations = Readout(None, _in_half_precision)
        self.embedding = Readout(self.top, lambda features: features)
        self.features = Readout(self.top, partial(F.normalize, dim=-1))
        """The embedding, L2-normalised."""
        self.responses = Readout(self.top, self.head.probabilities)
        """The probability of each of the source's concepts."""

    @property
    def in_int8(self) -> bool:
        """Whether its frozen part runs in 8 bits."""
        return bool(self._ranges) and not self.exact

    @property
    def batch_crops(self) -> int:
        """How many crops to give it at once."""
        return crops_per_pass(self.device) * (_INT8_BATCHES if self.in_int8 else 1)

    @property
    def has_small_activations(self) -> bool:
        """Whether the frozen part gives one token a crop, which is as cheap to keep as features."""
        return any(isinstance(layer, ResidualMlp) for layer in self.top.body.children())

    def exactly(self) -> "Engine":
        """The same networks, in float32 and on separate crops."""
        engine = copy.copy(self)
        engine.exact, engine._pooling = True, False
        return engine

    def pooling(self) -> "Engine":
        """The same networks, run once a view if convolutional: a crop is a window of the map."""
        engine = copy.copy(self)
        engine._pooling = self.convolutional
        return engine

    def sharing(self, other: "Engine") -> "Engine":
        """This engine's concept head on the other's networks, if those give the same outputs."""
        ours, theirs = ((e.card.origin, e.in_int8, e._pooling) for e in (self, other))
        if ours != theirs or self._weights_digest != other._weights_digest:
            return self
        engine = copy.copy(other)
        engine.card, engine.head = self.card, self.head
        engine.responses = Readout(other.top, self.head.probabilities)
        return engine

    def pools(self, view: View) -> bool:
        """Whether this view's crops are windows of one feature map."""
        return self._pooling and view.grid > 1

    def identity(self, view: View) -> str:
        """A digest of all that decides its outputs on a view, but for the pixels and the code."""
        precision = (
            "int8" if self.in_int8 else str(None if self.exact else low_precision(self.device))
        )
        return digest([self._weights_digest, precision, view, self.pools(view)])

    def load_network(self, path: Path) -> tuple[Top, Head]:
        """An event network's top and head. A file with no top uses the source's."""
        states = load_modules(path)
        top = self.top
        if "top" in states:
            top = copy.deepcopy(top)
            top.load_state_dict(states["top"])
        return top, Head.stored(states["head"]).to(self.device)

    def member(self, path: Path) -> Readout:
        """The probabilities that the event network in this file gives."""
        top, head = self.load_network(path)
        return Readout(top, head.probabilities)

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> Tensor:
        """uint8 (crops, height, width, 3) on the device -> the frozen part's activations."""
        frozen = self._quantised() if self.in_int8 else self.frozen
        with self._precision():
            encoded: Tensor = frozen(pixels)
        return encoded

    def outputs(
        self,
        photos: Sequence[Pixels],
        view: View,
        readouts: Mapping[str, Readout],
        *,
        repeatable: bool = False,
    ) -> dict[str, FloatArray]:
        """Each readout on each crop of a view: (photos, crops, ...).

        BLAS rounds by the shape of a batch. With `repeatable`, batches are padded to one shape, so
        that no bit of a photo's outputs depends on the photos beside it.
        """
        limit, order, batches = self.batch_crops, list[int](), []
        if repeatable and self.device.type == "cpu":
            limit = min(limit, _REPEATABLE_CROPS * (_INT8_BATCHES if self.in_int8 else 1))
        batched = self._whole_views if self.pools(view) else self._crops
        for places, pixels in batched(photos, view, limit, repeatable):
            pooled_from = pixels.shape[1:3] if self.pools(view) else None
            found = self._read_out(self.encode(pixels), readouts, view.grid, pooled_from)
            batches.append({name: values[: len(places)] for name, values in found.items()})
            order += places
        return {name: each[np.argsort(order)] for name, each in self._on_host(batches).items()}

    def read(
        self,
        photos: Sequence[Pixels],
        all_views: Sequence[View],
        readouts: Mapping[str, Readout],
        *,
        repeatable: bool = False,
    ) -> dict[str, FloatArray]:
        """Each readout's mean over each view's crops: (photos, views, values)."""
        found = (self.outputs(photos, view, readouts, repeatable=repeatable) for view in all_views)
        return by_view([{name: each[name].mean(axis=1) for name in each} for each in found])

    def restored(self, activations: StagedBatch) -> Tensor:
        """Photos' stored activations, each of one crop, as an input for a top."""
        batch = activations.concatenated().float()
        return batch.contiguous(memory_format=torch.channels_last) if batch.ndim == 4 else batch

    def from_activations(
        self, activations: Sequence[FloatArray], readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """`outputs`, given each photo's stored activations of one crop."""
        batch = self.restored(StagedBatch(activations, self.device))
        return self._on_host([self._read_out(batch, readouts, 1)])

    @torch.no_grad()
    def from_embeddings(
        self, embeddings: Sequence[FloatArray], readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """`outputs` of readouts on the source's own top, given each photo's embedding."""
        features = torch.from_numpy(np.stack(embeddings)).to(self.device)
        with self._precision(of_heads=True):
            return {name: each.function(features).cpu().numpy() for name, each in readouts.items()}

    def _precision(self, *, of_heads: bool = False) -> AbstractContextManager[object]:
        if self.exact:
            return full_precision(self.device)
        return nullcontext() if of_heads else mixed_precision(self.device)

    def _crops(
        self, photos: Sequence[Pixels], view: View, limit: int, padded: bool
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Batches of the view's crops. Pillow cuts them, so every device sees the same pixels."""
        step = max(1, limit * views.CROP**2 // (view.grid * self.crop_px) ** 2)
        cropped = ahead(partial(views.crops, view=view, crop=self.crop_px), photos)
        for some in chunks(enumerate(cropped), step):
            places, stacks = zip(*some, strict=True)
            stacks += stacks[:1] * (step - len(stacks) if padded else 0)
            yield list(places), StagedBatch(stacks, self.device).concatenated()

    def _whole_views(
        self, photos: Sequence[Pixels], view: View, limit: int, padded: bool
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Batches of uncropped views of one shape, resized on the device."""
        by_shape = defaultdict(list)
        for place in sorted(range(len(photos)), key=lambda place: photos[place].shape):
            by_shape[views.whole_shape(photos[place], view, self.crop_px)].append(place)
        for (height, width), alike in by_shape.items():
            step = max(1, limit * views.CROP**2 // (height * width))
            for places in chunks(alike, step):
                some = places + places[-1:] * (step - len(places) if padded else 0)
                staged = StagedBatch([photos[place] for place in some], self.device)
                yield places, staged.resized((height, width))

    @torch.no_grad()
    def _read_out(
        self,
        activations: Tensor,
        readouts: Mapping[str, Readout],
        grid: int,
        pooled_from: tuple[int, ...] | None = None,
    ) -> dict[str, Tensor]:
        """`pooled_from` is the view's (height, width), if its crops are windows of the map."""
        features: dict[Top | None, Tensor] = {None: activations}
        for top in {readout.top for readout in readouts.values() if readout.top}:
            with self._precision():
                maps = top.body(activations)
                if pooled_from:
                    windows = (
                        views.crop_windows(side, cells, grid, self.crop_px)
                        for side, cells in zip(pooled_from, maps.shape[2:], strict=True)
                    )
                    down, across = (StagedBatch([w], self.device).concatenated() for w in windows)
                    maps = torch.einsum("ncyx,iy,jx->nijc", maps, down.to(maps), across.to(maps))
                    maps = maps.flatten(0, 2)[:, :, None, None]
                features[top] = top.readout(maps)
        with self._precision(of_heads=True):
            return {
                name: start_download(function(features[top].float()).unflatten(0, (-1, grid**2)))
                for name, (top, function) in readouts.items()
            }

    def _on_host(self, batches: Sequence[dict[str, Tensor]]) -> dict[str, FloatArray]:
        """The results of `_read_out`, joined. Only here is the device waited for."""
        finish_downloads(self.device)
        return {name: np.concatenate([b[name].numpy() for b in batches]) for name in batches[0]}

    @cached_property
    def _weights_digest(self) -> str:
        """The concept head is left out, so that streams on one backbone share its features."""
        states = [part.state_dict() for part in (self.frozen, self.top)]
        arrays = [tensor.cpu().numpy() for state in states for tensor in state.values()]
        built = self.card.model_dump(exclude=_NOT_IN_FEATURES)
        ranges = [values for _, values in sorted((self._ranges or {}).items())]
        return digest([built, list(map(list, states)), array_digest(arrays + ranges)])


def open_engine(
    folder: Path,
    trained_blocks: TrainedBlocks,
    device: str,
    *,
    exact: bool = False,
    int8: bool = False,
) -> Engine:
    """An engine for the source network saved in `folder`. `int8` asks for 8 bits, if possible."""
    ranges = load_file(folder / RANGES) if int8 and (folder / RANGES).exists() else None
    return Engine(
        Source.load(folder), trained_blocks, pick_device(device), exact=exact, ranges=ranges
    )


def by_view(results: Sequence[dict[str, FloatArray]]) -> dict[str, FloatArray]:
    """Each view's (photos, values) -> (photos, views, values)."""
    return {name: np.stack([view[name] for view in results], axis=1) for name in results[0]}


def _in_half_precision(activations: Tensor) -> Tensor:
    limit = torch.finfo(torch.float16).max
    return activations.clamp(-limit, limit).half()
