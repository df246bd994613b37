"""Label an archive into a folder of Parquet files, in parts that can be shared out and resumed.

A part is named after its photos' identity, so a part that exists is never labelled again. In
a part that has changed, the photos that the feature store knows are not decoded.
"""

import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet as pq

from os2e import progress
from os2e.data.dataset import Dataset, Item
from os2e.data.listing import files_at
from os2e.errors import UserError
from os2e.features.filling import Writer
from os2e.features.store import FeatureStore
from os2e.files import storage
from os2e.files.digests import path_digests, stamp
from os2e.files.storage import File
from os2e.inference.bundle import is_detector
from os2e.inference.predictor import Options, Prediction, Predictor
from os2e.records import Record

# Parquet's readers skip the names that start with "_".
_MARKER, _WORK, _WANTED, _DONE = "_os2e.json", "_work", "_work/parts.json", "_SUCCESS"
_MAX_JSON_BYTES = 2**28
_MEAN_PART_SIZE = 1000
_SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        ("event", pa.string()),
        ("closest", pa.string()),
        ("probability", pa.float32()),
        ("error", pa.string()),
        ("scores", pa.map_(pa.string(), pa.float32())),
        ("because", pa.map_(pa.string(), pa.list_(pa.string()))),
    ]
)
_MOMENT = pa.struct([(name, pa.float32()) for name in ("start", "end", "score")])
_CLIP_COLUMNS = [
    ("detected", pa.list_(pa.string())),
    ("moments", pa.map_(pa.string(), pa.list_(_MOMENT))),
]


class Request(Record):
    """What to label, with which model, and where to put the labels."""

    model: str
    paths: list[str]
    output: str
    options: dict[str, bool]
    """Keywords of `Predictor.predict`."""
    part_size: int = _MEAN_PART_SIZE

    def check(self) -> None:
        """Refuse an output among the photos, even by way of a link."""
        output = storage.real(self.output)
        for path in self.paths:
            if any(f"{output}/".startswith(f"{each}/") for each in storage.real_folders(path)):
                raise UserError(f"{self.output} lies among the photos; choose another folder")


class Archive:
    """The three steps of a request: `plan`, `label` for each shard, and `finish`."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def plan(self, bundle: Path, shards: int) -> list[int]:
        """Deal the missing parts out to the shards, and return the shards that got any."""
        self._request.check()
        clips = is_detector(bundle)
        for path in self._request.paths:  # before anything is written
            first = next(iter(files_at(path, clips=clips)), None)
            if first is None or not (first.parts or storage.is_file(path)):
                raise UserError(f"{path}: no photos found here")
        present = self._names()
        self._claim(bundle, present)
        for name in present:
            if name == _DONE or name.startswith(f"{_WORK}/"):
                storage.delete(self._at(name))
        wanted, missing = [], 0
        for part in _parts(self._files(clips=clips), self._request.part_size):
            identity = json.dumps([(file.location, file.etag or stamp(file)) for file in part])
            wanted.append(name := f"part-{hashlib.sha256(identity.encode()).hexdigest()[:20]}")
            if f"{name}.parquet" not in present:
                self._write(
                    f"{_WORK}/{missing % shards}/{name}", [(f.location, f.etag) for f in part]
                )
                missing += 1
        self._write(_WANTED, wanted)
        return list(range(min(shards, missing)))

    def label(self, recogniser: Predictor, shard: int, store: FeatureStore) -> set[str]:
        """Write one shard's parts. Returns the digests of the files that had to be encoded."""
        writer = Writer(store)
        names, options = self._names(f"{_WORK}/{shard}"), cast(Options, self._request.options)
        schema = pa.schema([*_SCHEMA, *(_CLIP_COLUMNS if recogniser.reads_clips else ())])
        for index, name in enumerate(names):
            files = self._read(work := f"{_WORK}/{shard}/{name}")
            items = [Item(storage.printable(at), location=at, etag=etag) for at, etag in files]
            with progress.part(index, len(names)):
                answers = recogniser.predict_items(
                    Dataset(items=items).digested().items, writer, **options
                )
                table = pa.Table.from_pylist([*map(_row, answers)], schema)
            pq.write_table(table, sink := pa.BufferOutputStream())
            storage.write(self._at(f"{name}.parquet"), sink.getvalue().to_pybytes())
            storage.delete(self._at(work))
        return writer.encoded

    def finish(self) -> None:
        """Drop the parts that newer ones replace, and write "_SUCCESS"."""
        wanted, present = {f"{name}.parquet" for name in self._read(_WANTED)}, set(self._names())
        if missing := wanted - present:
            raise UserError(f"{self._at(min(missing))} is missing; start the same command again")
        for name in present - wanted:
            if name.startswith("part-") and name.endswith(".parquet"):
                storage.delete(self._at(name))
        storage.delete_partial(self._request.output)
        storage.write(self._at(_DONE), b"")

    def _claim(self, bundle: Path, present: Sequence[str]) -> None:
        """Never mix these labels with others, or replace them."""
        files = sorted(p for p in bundle.rglob("*") if p.suffix in (".json", ".safetensors"))
        mine = {
            "format_version": 1,
            "model": hashlib.sha256(" ".join(path_digests(files)).encode()).hexdigest(),
            **self._request.model_dump(include={"paths", "options"}),
        }
        # A marker claims nothing if its command stopped before it had listed the archive.
        begun = any(n == _WANTED or not n.startswith((_MARKER, f"{_WORK}/")) for n in present)
        if (present and _MARKER not in present) or (begun and self._read(_MARKER) != mine):
            raise UserError(
                f"{self._request.output} holds other files, or the labels of another model, "
                "archive or options; choose an empty folder"
            )
        self._write(_MARKER, mine)

    def _files(self, *, clips: bool) -> Iterator[File]:
        for path in dict.fromkeys(self._request.paths):
            for file in files_at(path, clips=clips):
                yield file._replace(etag=file.etag or storage.etag(file.location))

    def _names(self, folder: str = "") -> list[str]:
        location = self._at(folder)
        exists = storage.in_s3(location) or Path(location).exists()
        return ["/".join(file.parts) for file in storage.walk(location)] if exists else []

    def _at(self, name: str) -> str:
        return storage.join(self._request.output, name)

    def _read(self, name: str) -> Any:
        return json.loads(storage.read(self._at(name), at_most=_MAX_JSON_BYTES))

    def _write(self, name: str, value: object) -> None:
        storage.write(self._at(name), json.dumps(value).encode())


def _parts(files: Iterator[File], mean_size: int) -> Iterator[list[File]]:
    """The names decide where parts end, so a photo added to the archive changes only its own."""
    part: list[File] = []
    for file in files:
        part.append(file)
        if zlib.crc32(storage.printable(file.location).encode()) % mean_size == 0:
            yield part
            part = []
    if part:
        yield part


def _row(answer: Prediction) -> dict[str, object]:
    return {**answer, "probability": max(answer.get("scores", {}).values(), default=None)}
