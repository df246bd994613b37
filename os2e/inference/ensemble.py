"""A recogniser's networks, loaded: from photos to their scores, view by view."""

from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file

from os2e.arrays import FloatArray, IntArray
from os2e.backbones.engine import FEATURES, Engine, Readout, open_engine
from os2e.backbones.views import PAPER_VIEWS, View
from os2e.errors import UserError
from os2e.inference.bundle import BundledStream
from os2e.inference.paths import Cascade, InferencePath
from os2e.inference.recogniser_bundle import EVIDENCE, RecogniserManifest
from os2e.inference.view_scores import ViewScores


class Photos(Protocol):
    """Photos that networks can be run on, be they files or stored features."""

    def read(
        self, engine: Engine, rows: IntArray, view: View, readouts: Mapping[str, Readout]
    ) -> dict[str, FloatArray]:
        """Each readout's mean over the view's crops: (rows, values)."""


class LoadedStream(NamedTuple):
    """A stream's backbone, its members by name, and its EVIDENCE."""

    engine: Engine
    members: dict[str, Readout]
    prototypes: FloatArray
    lift: FloatArray


class Ensemble:
    """The streams of the bundle in `folder`. One that has no say is loaded only to explain."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device, self.manifest = folder, device, RecogniserManifest.read(folder)
        self._streams: dict[str, LoadedStream] = {}
        for name in self.manifest.fusion.streams:
            self.stream(name)

    def read(
        self,
        photos: Callable[[str], Photos],
        rows: IntArray,
        cascade: Cascade,
        *,
        exact: bool = False,
    ) -> ViewScores:
        """Run what the cascade needs of these rows of each stream's `photos`.

        `exact` has the paper's views, in float32.
        """
        views, full = (PAPER_VIEWS if exact else self.manifest.inference.views).all, cascade.full
        streams = {name: self.stream(name) for name in full.fusion.streams}

        def blank(width: int) -> FloatArray:
            return np.full((len(rows), len(views), width), np.nan, dtype=np.float32)

        result = ViewScores(
            {member: blank(len(self.manifest.events)) for member in full.fusion.weights},
            {name: blank(stream.prototypes.shape[1]) for name, stream in streams.items()},
            np.zeros(len(rows), dtype=np.int64),
            rows,
            {name: stream.prototypes[None] for name, stream in streams.items()},
        )
        done: set[tuple[str, int]] = set()

        def fill(name: str, view: int, places: IntArray) -> None:
            engine = streams[name].engine.exactly() if exact else streams[name].engine
            readouts = {m: streams[name].members[m] for m in full.fusion.members_of(name)}
            readouts |= {FEATURES: engine.features} if full.rejection else {}
            for key, values in (
                photos(name).read(engine, rows[places], views[view], readouts).items()
            ):
                (result.features[name] if key == FEATURES else result.scores[key])[places, view] = (
                    values
                )

        def follow(path: InferencePath, places: IntArray) -> None:
            for pair in product(path.fusion.streams, path.fusion.places(views)):
                if len(places) and pair not in done:
                    done.add(pair)
                    fill(*pair, places)

        if cascade.early_exit:
            follow(cascade.early_exit, np.arange(len(rows)))
        follow(full, np.flatnonzero(cascade.in_doubt(result)))
        return result

    def responses(self, photos: Photos, rows: IntArray) -> dict[str, FloatArray]:
        """Every stream's concept responses to one view: (rows, concepts)."""
        views = self.manifest.inference.views.all
        view = views[self.manifest.cascade(fast=True).full.fusion.places(views)[0]]
        engines = {each.name: self.stream(each.name).engine for each in self.manifest.streams}
        return {
            name: photos.read(e, rows, view, {"": e.responses})[""] for name, e in engines.items()
        }

    def stream(self, name: str) -> LoadedStream:
        """One stream, loaded on first use."""
        if name not in self._streams:
            bundled = next(stream for stream in self.manifest.streams if stream.name == name)
            try:
                self._streams[name] = self._load(bundled)
            except (OSError, SafetensorError) as error:
                raise UserError(f"{self.folder}: the bundle is damaged ({error})") from error
        return self._streams[name]

    def _load(self, stream: BundledStream) -> LoadedStream:
        folder, shortcuts = self.folder / stream.name, self.manifest.shortcuts
        how = {"exact": self.manifest.inference.exact, "int8": stream.name in shortcuts.int8}
        engine = open_engine(folder, stream.trained_blocks, self.device.type, **how)
        engine = engine.pooling() if stream.name in shortcuts.pooled else engine
        members = {
            member: engine.member(self.folder / f"{member}.safetensors")
            for member in self.manifest.fusion.members_of(stream.name)
        }
        return LoadedStream(engine, members, **load_file(folder / EVIDENCE))
