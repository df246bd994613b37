"""Which of a folder's files are photos or clips, and which only accompany them."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path, PurePosixPath

from os2e.files import storage
from os2e.files.storage import File
from os2e.media.formats import PHOTO_SUFFIXES, RAW_SUFFIXES, SIGNATURE_BYTES, starts_like_a_photo

# Notes about photos. One of these that holds a picture after all is a photo.
_SIDECARS = {
    ".aae", ".csv", ".db", ".dop", ".htm", ".html", ".ini", ".json", ".log", ".lst", ".md", ".on1",
    ".pp3", ".tsv", ".txt", ".url", ".xlsx", ".xml", ".xmp", ".yaml", ".yml",
}  # fmt: skip
CLIP_SUFFIXES = {
    ".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".ts", ".vob", ".webm", ".wmv",
}  # fmt: skip
# Sidecars where a photo of the same name lies beside them: RAW+JPEG, live photos, thumbnails.
_COMPANIONS = RAW_SUFFIXES | CLIP_SUFFIXES | {".mp", ".thm", ".wav"}
_BESIDE_CLIPS = {
    ".ass", ".bdm", ".bup", ".cpi", ".ifo", ".lrv", ".modd", ".moff", ".mpl", ".nfo", ".npz",
    ".parquet", ".srt", ".sub", ".thm", ".vtt",
}  # fmt: skip
_FIRST_FILES = 500


def files_at(path: str, *, clips: bool = False) -> Iterable[File]:
    """List the photos, and optionally clips, below a folder or S3 prefix, or the one file."""
    if (storage.in_s3(path) and not storage.is_file(path)) or Path(path).is_dir():
        return (clips_and_photos if clips else without_sidecars)(storage.walk(path))
    return [File(path, ())]


def without_sidecars(files: Iterable[File]) -> Iterator[File]:
    """Drop the files that describe or accompany a photo. `files` is in the order of a walk."""
    for _, run in groupby(files, key=lambda file: file.parts[:-1]):
        siblings = [(file, PurePosixPath(file.parts[-1].lower())) for file in run]
        stems = {name.stem for _, name in siblings if name.suffix not in _SIDECARS | _COMPANIONS}
        raws = {name.stem for _, name in siblings if name.suffix in RAW_SUFFIXES}
        for file, name in siblings:
            shadowed = name.stem in stems or (name.stem in raws and name.suffix not in RAW_SUFFIXES)
            if name.suffix in _COMPANIONS and shadowed:
                continue
            # Google's Takeout puts the clip "PXL_1.MP" beside its photo "PXL_1.MP.jpg".
            is_note = name.suffix in _SIDECARS or (
                name.suffix in _COMPANIONS and name.name in stems
            )
            if not is_note or _holds_a_photo(file):
                yield file


def clips_and_photos(files: Iterable[File]) -> Iterator[File]:
    """Drop sidecars, but keep clips. A picture named like a clip is its poster, and is dropped."""
    for _, run in groupby(files, key=lambda file: file.parts[:-1]):
        names = {file: PurePosixPath(file.parts[-1].lower()) for file in run}
        clips = {file: name.stem for file, name in names.items() if name.suffix in CLIP_SUFFIXES}
        stems = set(clips.values())
        others = (
            f for f, n in names.items() if n.stem not in stems and n.suffix not in _BESIDE_CLIPS
        )
        yield from sorted([*clips, *without_sidecars(others)])


def holds_mostly_clips(path: str) -> bool:
    """Whether this is a folder, and most of its first files are clips with no photo beside them."""
    if not (Path(path).is_dir() or (storage.in_s3(path) and not storage.is_file(path))):
        return False
    files = list(without_sidecars(islice(storage.walk(path), _FIRST_FILES)))
    clips = [f for f in files if PurePosixPath(f.parts[-1].lower()).suffix in CLIP_SUFFIXES]
    return 2 * len(clips) > len(files)


def is_media(file: File, *, clips: bool) -> bool:
    """Whether it is a photo, or with `clips` a clip, by its name or else by its first bytes."""
    suffix = PurePosixPath(file.parts[-1]).suffix.lower()
    return suffix in PHOTO_SUFFIXES or (clips and suffix in CLIP_SUFFIXES) or _holds_a_photo(file)


def _holds_a_photo(file: File) -> bool:
    try:
        return starts_like_a_photo(storage.read(file.location, at_most=SIGNATURE_BYTES))
    except OSError:
        return False
