"""A recogniser's networks, loaded: from photos to their scores, view by view."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file

from os2e.arrays import FloatArray, IntArray
from os2e.backbones.card import stored_words
from os2e.backbones.engine import FEATURES, Engine, Readout, open_engine
from os2e.backbones.views import PAPER_VIEWS, View
from os2e.errors import UserError
from os2e.inference.bundle import BundledStream
from os2e.inference.cues import EventStatistics
from os2e.inference.paths import Cascade, InferencePath
from os2e.inference.recogniser_bundle import EVIDENCE, RecogniserManifest
from os2e.inference.view_scores import ViewScores
from os2e.transfer.members import stream_of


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
    statistics: EventStatistics
    lift: FloatArray


class Ensemble:
    """The streams of the bundle in `folder`. One that has no say is loaded only to explain."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device, self.manifest = folder, device, RecogniserManifest.read(folder)
        self._streams: dict[str, LoadedStream] = {}
        for member in self.manifest.members:
            self.stream(stream_of(member))

    def read(
        self,
        photos: Callable[[str], Photos],
        rows: IntArray,
        cascade: Cascade,
        *,
        exact: bool = False,
        whole: bool = False,
    ) -> ViewScores:
        """Run what the cascade needs of these rows of each stream's `photos`.

        `exact` has the paper's views, in float32. `whole` runs the full path on every photo.
        """
        views = (PAPER_VIEWS if exact else self.manifest.inference.views).all
        members = {member for path in cascade.paths for member in path.fusion.weights}
        streams = {name: self.stream(name) for name in sorted(map(stream_of, members))}
        judges = any(path.rejection for path in cascade.paths)

        def blank(width: int) -> FloatArray:
            return np.full((len(rows), len(views), width), np.nan, dtype=np.float32)

        result = ViewScores(
            {member: blank(len(self.manifest.events)) for member in members},
            {name: blank(each.statistics.prototypes.shape[1]) for name, each in streams.items()},
            np.zeros(len(rows), dtype=np.int64),
            rows,
            {name: [stream.statistics] for name, stream in streams.items()},
        )
        outputs = result.scores | {f"{s}/{FEATURES}": each for s, each in result.features.items()}
        done: set[tuple[str, int]] = set()

        def fill(names: list[str], view: int, places: IntArray) -> None:
            """These streams share a backbone, and so its pass."""
            engine, readouts = streams[names[0]].engine, dict[str, Readout]()
            for name in names:
                readouts |= {m: each for m, each in streams[name].members.items() if m in members}
                readouts |= {f"{name}/{FEATURES}": engine.features} if judges else {}
            engine = engine.exactly() if exact else engine
            found = photos(names[0]).read(engine, rows[places], views[view], readouts)
            for key, values in found.items():
                outputs[key][places, view] = values

        def follow(path: InferencePath, places: IntArray) -> None:
            passes = defaultdict(list)
            for name in path.fusion.streams:
                for view in range(len(views)) if exact else self.manifest.places(name, path.fusion):
                    if len(places) and (name, view) not in done:
                        done.add((name, view))
                        passes[streams[name].engine.frozen, view].append(name)
            for (_, view), names in passes.items():
                fill(names, view, places)

        everyone = np.arange(len(rows))
        if cascade.early_exit:
            follow(cascade.early_exit[0], everyone)
        follow(cascade.full, everyone if whole else everyone[cascade.in_doubt(result)])
        return result

    def responses(self, photos: Photos, rows: IntArray) -> dict[str, FloatArray]:
        """Every stream's concept responses to its first view: (rows, concepts)."""
        found = {}
        for each in self.manifest.streams:
            engine, views = self.stream(each.name).engine, self.manifest.inference.views
            view = views.limited_to(each.ratios).all[0]
            found[each.name] = photos.read(engine, rows, view, {"": engine.responses})[""]
        return found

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
        for other in self._streams.values():
            engine = engine.sharing(other.engine)
        members = {
            member: engine.member(self.folder / f"{member}.safetensors")
            for member in self.manifest.members
            if stream_of(member) == stream.name
        }
        evidence = load_file(folder / EVIDENCE)
        lift, words = evidence.pop("lift"), stored_words(folder, needed="names" in evidence)
        return LoadedStream(engine, members, EventStatistics(words=words, **evidence), lift)
