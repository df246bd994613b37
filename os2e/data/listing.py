"""What a dataset says about its files, before any is opened."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path, PurePosixPath

from os2e.data import storage
from os2e.data.decoding import starts_like_a_photo
from os2e.data.settings import Split
from os2e.data.storage import File
from os2e.records import Record

_SPLIT_NAMES: dict[str, Split] = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
# Notes about photos. One of these that holds a picture after all is a photo.
_SIDECARS = {
    ".aae", ".csv", ".db", ".dop", ".htm", ".html", ".ini", ".json", ".log", ".lst", ".md", ".on1",
    ".pp3", ".tsv", ".txt", ".url", ".xlsx", ".xml", ".xmp", ".yaml", ".yml",
}  # fmt: skip
# Sidecars where a photo of the same name lies beside them: RAW+JPEG, live photos, thumbnails.
_COMPANIONS = {
    ".arw", ".cr2", ".cr3", ".dng", ".mov", ".mp4", ".nef", ".orf", ".pef", ".raf", ".rw2", ".thm",
    ".wav",
}  # fmt: skip
CLIP_SUFFIXES = {".3gp", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm"}
_BESIDE_CLIPS = {".ass", ".lrv", ".nfo", ".npz", ".parquet", ".srt", ".sub", ".thm", ".vtt"}


@dataclass(frozen=True, slots=True)
class Listed:
    location: str
    path: str
    """As the user knows it: relative to the data's folder."""
    event: str
    split: Split | None = None
    album: str | None = None
    group: str | None = None
    etag: str | None = None

    @property
    def file(self) -> File:
        return File(self.location, (), self.etag)


class Rejected(Record):
    path: str
    reason: str


@dataclass
class Listing:
    photos: list[Listed] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)

    @property
    def events(self) -> list[str]:
        return sorted({photo.event for photo in self.photos})


def split_named(name: str) -> Split | None:
    return _SPLIT_NAMES.get(name.strip().lower())


def event_named(name: str) -> str:
    """macOS spells "é" with two code points, and other systems with one."""
    return unicodedata.normalize("NFC", name).strip()


def files_at(path: str, *, clips: bool = False) -> Iterable[File]:
    """The photos, and `clips`, below a folder or an `s3://` prefix; else the one file named."""
    if (storage.in_s3(path) and not storage.is_file(path)) or Path(path).is_dir():
        return (clips_and_photos if clips else without_sidecars)(storage.walk(path))
    return [File(path, ())]


def without_sidecars(files: Iterable[File]) -> Iterator[File]:
    """Drop the files that describe or accompany a photo. `files` is in the order of a walk."""
    for _, run in groupby(files, key=lambda file: file.parts[:-1]):
        siblings = [(file, PurePosixPath(file.parts[-1].lower())) for file in run]
        stems = {name.stem for _, name in siblings if name.suffix not in _SIDECARS | _COMPANIONS}
        for file, name in siblings:
            if name.suffix in _COMPANIONS and name.stem in stems:
                continue
            if name.suffix not in _SIDECARS or _holds_a_photo(file):
                yield file


def clips_and_photos(files: Iterable[File]) -> Iterator[File]:
    """`without_sidecars` where clips count: a picture named like a clip is that clip's poster."""
    for _, run in groupby(files, key=lambda file: file.parts[:-1]):
        names = {file: PurePosixPath(file.parts[-1].lower()) for file in run}
        clips = {file: name.stem for file, name in names.items() if name.suffix in CLIP_SUFFIXES}
        stems = set(clips.values())
        others = (
            f for f, n in names.items() if n.stem not in stems and n.suffix not in _BESIDE_CLIPS
        )
        yield from sorted([*clips, *without_sidecars(others)])


def _holds_a_photo(file: File) -> bool:
    try:
        return starts_like_a_photo(storage.read(file.location, at_most=32))
    except OSError:
        return False
