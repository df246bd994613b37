"""Score new clips, photos or feature vectors with a detector's bundle."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, tee
from pathlib import Path
from typing import Unpack

import numpy as np

from os2e.arrays import FloatArray
from os2e.data.dataset import Item
from os2e.data.vectors import all_ids, check_feature_files, feature_name, read_vectors
from os2e.errors import UserError
from os2e.features.filling import Features, StoredFeatures, Writer, fill
from os2e.files import storage
from os2e.inference.detector_bundle import DetectorBundle
from os2e.inference.inputs import Input, Pictures, listed
from os2e.inference.predictor import Options, Prediction, Predictor
from os2e.inference.timelines import shown_moments, timelines

_CHUNK = 1024


class _Detector(Predictor):
    """Each event has a probability of its own, so scores need not sum to 1."""

    def __init__(self, folder: Path, bundle: DetectorBundle) -> None:
        self.folder, self.bundle, self.manifest = folder, bundle, bundle.manifest
        self.events = self.manifest.events

    def check(self, options: Options) -> None:
        """Refuse the options that only a recogniser has."""
        super().check(options)
        for name in ("fast", "exact", "explain"):
            if options.get(name):
                raise UserError(f'"{name}" is for the models of os2e run, not of os2e detect')

    def _answer(self, path: str, scores: FloatArray, options: Options) -> Prediction:
        passed = scores > self.manifest.thresholds
        detected = [self.events[event] for event in np.argsort(-scores) if passed[event]]
        closest = self.events[int(scores.argmax())]
        return {
            "path": path,
            "event": next(iter(detected), closest if options.get("always_answer") else None),
            "closest": closest,
            "scores": dict(zip(self.events, scores.tolist(), strict=True)),
            "detected": detected,
        }


class ClipDetector(_Detector):
    """Reads clips and photos."""

    reads_clips = True

    def __init__(self, folder: Path, bundle: DetectorBundle, device: str) -> None:
        from os2e.features.clips import ClipExtractor

        super().__init__(folder, bundle)
        assert self.manifest.clips
        sources = {stream.name: folder / stream.name for stream in self.manifest.streams}
        self._extractor = ClipExtractor(self.manifest.clips, sources, bundle.codebooks, device)
        self._names = [*bundle.expansions, *self._extractor.timing]

    def cost(self, content: bytes) -> float:
        """From its header or its packets, about how long a file takes to read."""
        from os2e.media.clips import clip_cost

        return super().cost(content) or clip_cost(content)

    def _answers(
        self, inputs: Iterable[Input], options: Options, writer: Writer | None = None
    ) -> Iterator[Prediction]:
        named, read = tee(inputs)
        if writer:
            described = self._stored([each.item for each in read], writer)
        else:
            files = ((each.content or each.item.location or b"", None) for each in read)
            described = self._extractor.describe(files, self._names)
        for each, found in zip(named, described, strict=True):
            if isinstance(found, str):
                yield {
                    "path": each.item.path,
                    "error": "nothing found here" if each.is_nothing else found,
                }
                continue
            (timeline,) = timelines(self.bundle, [{name: found[name] for name in self._names}])
            answer = self._answer(each.item.path, timeline.probabilities, options)
            if timeline.moments:
                answer["moments"] = shown_moments(timeline, self.manifest)
            yield answer

    def _stored(self, items: list[Item], writer: Writer) -> Iterator[Features | str]:
        references = fill(writer, self._extractor, items, self._names)
        stored = StoredFeatures(writer.store, references)
        for digest in (item.digest for item in items):
            error = references.errors.get(digest)
            yield error or {name: stored.read(name, [digest])[0] for name in self._names}


class VectorDetector(_Detector):
    """Reads the user's own features."""

    def predict_each(self, paths: Pictures, **options: Unpack[Options]) -> Iterator[Prediction]:
        """`paths` are a file for each feature. Every id in them gets a prediction."""
        self.check(options)
        files = self._by_feature([storage.absolute(os.fspath(path)) for path in listed(paths)])
        tables = {name: read_vectors(file) for name, file in files.items()}
        ids = all_ids(tables.values())
        places = {name: table.rows_of(ids, files[name]) for name, table in tables.items()}

        def answers(start: int) -> Iterator[Prediction]:
            some = slice(start, start + _CHUNK)
            rows = {name: at[some] for name, at in places.items()}
            features = {n: tables[n].values[r] * (r >= 0)[:, None] for n, r in rows.items()}
            for id_, scores in zip(ids[some], self.bundle.probabilities(features), strict=True):
                yield self._answer(id_, scores, options)

        return chain.from_iterable(map(answers, range(0, len(ids), _CHUNK)))

    def _answers(
        self, inputs: Iterable[Input], options: Options, writer: Writer | None = None
    ) -> Iterator[Prediction]:
        """A file's content is an .npz that holds one item's vector under each feature's name."""
        names = list(self.bundle.expansions)
        for path, content in ((each.item.path, each.content) for each in inputs):
            if not isinstance(content, bytes):
                raise UserError("this model reads whole feature files; use --csv or --json")
            try:
                with np.load(io.BytesIO(content)) as arrays:
                    rows = {n: np.asarray_chkfinite(arrays[n], float).reshape(1, -1) for n in names}
                scores = self.bundle.probabilities(rows)[0]
            except Exception as error:  # whatever a damaged file trips
                yield {"path": path, "error": f"expected an .npz of the vectors {names} ({error})"}
            else:
                yield self._answer(path, scores, options)

    def _by_feature(self, files: list[str]) -> Mapping[str, str]:
        """A file's name is its feature's, or holds that and no other, like "places_2027.npz"."""
        names = list(self.bundle.expansions)
        found = dict(zip(names, files, strict=True)) if len(names) == len(files) == 1 else {}
        for stem, file in zip(map(feature_name, files), files, strict=True):
            if len(held := [stem] if stem in names else [n for n in names if n in stem]) == 1:
                found[held[0]] = file
        if not len(found) == len(names) == len(files):
            expected = ", ".join(f"{name}.npz" for name in names)
            raise UserError(f"this model reads features, not clips; give it files like {expected}")
        check_feature_files(files)
        return found


def open_detector(folder: Path, device: str) -> Predictor:
    """The detector in `folder`, for clips or for the user's own features."""
    bundle = DetectorBundle(folder)
    if bundle.manifest.clips:
        return ClipDetector(folder, bundle, device)
    return VectorDetector(folder, bundle)
