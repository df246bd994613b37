"""A bundle's networks, loaded: from decoded photos to a reading."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file

from os2e.arrays import FloatArray, IntArray, Pixels
from os2e.errors import UserError
from os2e.inference.bundle import EVIDENCE, RANGES, BundledStream, read_manifest
from os2e.inference.engine import FEATURES, Engine, Readout, open_engine
from os2e.inference.readings import Reading
from os2e.inference.routes import Cascade, Route
from os2e.inference.settings import PAPER_VIEWS
from os2e.networks import int8


class LoadedStream(NamedTuple):
    engine: Engine
    members: dict[str, Readout]
    responses: Readout
    concepts: list[str]
    prototypes: FloatArray
    lift: FloatArray


class Ensemble:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device, self.manifest = folder, device, read_manifest(folder)
        wanted = self.manifest.shortcuts.int8
        self.int8 = wanted if wanted and device.type == "cpu" and int8.is_available() else []
        """The streams that run in 8 bits here."""
        self._streams: dict[str, LoadedStream] = {}
        for name in self.manifest.fusion.streams:
            self.stream(name)

    def read(self, photos: Sequence[Pixels], cascade: Cascade, *, exact: bool = False) -> Reading:
        """Run what the cascade needs of each photo. `exact` has the paper's views, in float32."""
        views = (PAPER_VIEWS if exact else self.manifest.inference.views).all
        streams = {name: self.stream(name) for name in cascade.full.fusion.streams}

        def blank(width: int) -> FloatArray:
            return np.full((len(photos), len(views), width), np.nan, dtype=np.float32)

        reading = Reading(
            {member: blank(len(self.manifest.events)) for member in cascade.full.fusion.weights},
            {name: blank(stream.prototypes.shape[1]) for name, stream in streams.items()},
            np.zeros(len(photos), dtype=np.int64),
            {name: stream.prototypes[None] for name, stream in streams.items()},
        )
        done: set[tuple[str, int]] = set()

        def fill(name: str, place: int, rows: IntArray) -> None:
            stream = streams[name]
            engine = stream.engine.exactly() if exact else stream.engine
            readouts = {m: stream.members[m] for m in cascade.full.fusion.members_of(name)}
            readouts |= {FEATURES: engine.features} if cascade.full.rejection else {}
            found = engine.read([photos[row] for row in rows], [views[place]], readouts)
            for key, values in found.items():
                table = reading.features[name] if key == FEATURES else reading.scores[key]
                table[rows, place] = values[:, 0]

        def look(route: Route, rows: IntArray) -> None:
            for pair in product(route.fusion.streams, route.fusion.places(views)):
                if len(rows) and pair not in done:
                    done.add(pair)
                    fill(*pair, rows)

        if cascade.glance:
            look(cascade.glance, np.arange(len(photos)))
        look(cascade.full, np.flatnonzero(cascade.in_doubt(reading)))
        return reading

    def responses(self, photos: Sequence[Pixels]) -> dict[str, FloatArray]:
        """Every stream's concept responses to one view: (photos, concepts)."""
        views = self.manifest.inference.views.all
        view = views[self.manifest.cascade(fast=True).full.fusion.places(views)[0]]
        streams = {bundled.name: self.stream(bundled.name) for bundled in self.manifest.streams}
        return {
            name: stream.engine.read(photos, [view], {"": stream.responses})[""][:, 0]
            for name, stream in streams.items()
        }

    def stream(self, name: str) -> LoadedStream:
        if name not in self._streams:
            bundled = next(stream for stream in self.manifest.streams if stream.name == name)
            try:
                self._streams[name] = self._load(bundled)
            except (OSError, SafetensorError) as error:
                raise UserError(f"{self.folder}: the bundle is damaged ({error})") from error
        return self._streams[name]

    def _load(self, stream: BundledStream) -> LoadedStream:
        folder, exact = self.folder / stream.name, self.manifest.inference.exact
        engine, source = open_engine(folder, stream.trained_blocks, self.device.type, exact=exact)
        if stream.name in self.int8:
            engine = engine.in_int8(load_file(folder / RANGES))
        if self.manifest.pools(stream.name):
            engine = engine.pooling()
        members = {
            member: engine.member(self.folder / f"{member}.safetensors")
            for member in self.manifest.fusion.members_of(stream.name)
        }
        responses = Readout(engine.top, source.head.to(self.device).probabilities)
        evidence = load_file(folder / EVIDENCE)
        return LoadedStream(engine, members, responses, source.card.concepts, **evidence)
