"""Files, on disk or at `s3://bucket/key`."""

import errno
import io
import os
import re
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, unquote

from os2e.errors import UserError
from os2e.files import s3
from os2e.files.s3 import S3

CANNOT_READ = "cannot be read"
"""How the reason starts when a file is left out for what is no fault of its content."""

_ESCAPED, _PARTIAL = "escaped:", ".os2e-partial"
_SMALL_FILE_BYTES, _SMALL_OBJECT_BYTES = 2**20, 2**26
_CLUTTER = {
    "__macosx", "@eadir", "#recycle", "$recycle.bin", "system volume information",
    "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "lost+found",
}  # fmt: skip


class File(NamedTuple):
    """A file that a walk found, with its ETag if it is in S3."""

    location: str
    parts: tuple[str, ...]
    """Its path below the folder that was walked."""
    etag: str | None = None


def in_s3(location: str) -> bool:
    """Whether a location is an `s3://` one."""
    return location.startswith(S3)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or left behind by an operating system or a NAS."""
    return name.startswith(".") or name.lower() in _CLUTTER


def absolute(location: str) -> str:
    """The location as it reads from any working folder."""
    if location.startswith(S3):
        return location.rstrip("/")
    return os.path.abspath(Path(location).expanduser())  # noqa: PTH100 - links stay as they are


def real(location: str) -> str:
    """The location with its links followed."""
    return location.rstrip("/") if in_s3(location) else os.path.realpath(location).rstrip("/")


def real_folders(location: str) -> set[str]:
    """Where a walk of `location` goes: to the place itself, and to what its links lead to."""
    found, waiting = {real(location)}, [] if in_s3(location) else [location]
    while waiting:
        for parent, folders, _ in os.walk(waiting.pop()):
            folders[:] = [name for name in folders if not is_clutter(name)]
            paths = (Path(parent, name) for name in folders)
            linked = {real(str(path)) for path in paths if path.is_symlink()} - found
            found |= linked
            waiting += linked
    return found


def join(folder: str, path: str) -> str:
    """`path` if it is absolute, else `path` below `folder`."""
    if path.startswith(S3):
        return path
    if folder.startswith(S3):
        return S3 + os.path.normpath(f"{folder.removeprefix(S3)}/{path}")
    return os.path.normpath(Path(folder, path))


def parent(location: str) -> str:
    """The folder that holds it."""
    return location.rpartition("/")[0] if location.startswith(S3) else str(Path(location).parent)


def printable(path: str) -> str:
    """A name that is not valid UTF-8 on disk, made safe to print and to store."""
    return os.fsencode(path).decode(errors="backslashreplace")


def escaped(location: str) -> str:
    """As a KFP parameter: its runners rewrite "python3" and "{{...}}", and need valid UTF-8."""
    if location.isprintable() and not re.search(r"python3|[{$]", location):
        return location
    return _ESCAPED + quote(os.fsencode(location)).replace("python3", "python%33")


def unescaped(parameter: str) -> str:
    """The inverse of `escaped`."""
    if not parameter.startswith(_ESCAPED):
        return parameter
    return unquote(parameter.removeprefix(_ESCAPED), errors="surrogateescape")


def is_file(location: str) -> bool:
    """Whether a file, or an object in S3, is there."""
    if not location.startswith(S3):
        return Path(location).is_file()
    return not location.endswith("/") and etag(location) is not None


def etag(location: str) -> str | None:
    """The ETag of an object in S3. None if there is no such object, and on disk."""
    return s3.etag(location) if location.startswith(S3) else None


def walk(folder: str) -> Iterator[File]:
    """Every file below `folder`, clutter aside, in a fixed order. Links are followed."""
    if folder.startswith(S3):
        return _walk_s3(folder)
    if not Path(folder).is_dir():
        raise UserError(f"{folder}: no such file or folder")
    return _walk_disk(Path(folder), (), frozenset())


def read(location: str, *, at_most: int) -> bytes:
    """The file's first `at_most` bytes. Raises OSError if this one file cannot be read."""
    if not location.startswith(S3):
        status = os.stat(location)  # noqa: PTH116 - making a Path would take longer than the call
        if not stat.S_ISREG(status.st_mode):
            raise OSError("not a regular file")
        with open(location, "rb") as file:  # noqa: PTH123
            return file.read(min(at_most, status.st_size))
    return s3.read(location, at_most=at_most)


@contextmanager
def opened(source: str | bytes, *, etag: str | None = None) -> Iterator[BinaryIO]:
    """A location, or a file's content, as a file. Only a small one is held in memory."""
    content = source if isinstance(source, bytes) else _content_if_small(source, etag)
    if content is not None:
        yield io.BytesIO(content)
        return
    with on_disk(str(source)) as path, path.open("rb") as file:
        if etag and s3.etag(str(source)) != etag:
            raise OSError("it changed")
        yield file


def why_unreadable(error: OSError) -> str:
    """The reason to give for a file that `opened` failed on. A full disk is raised again."""
    if error.errno == errno.ENOSPC:  # no fault of a file that is being fetched
        raise error
    return f"{CANNOT_READ}: {error.strerror or error}"


@contextmanager
def on_disk(location: str) -> Iterator[Path]:
    """The file itself, or a copy of an object in S3 that lasts for the block."""
    if not location.startswith(S3):
        if Path(location).exists() and not Path(location).is_file():
            raise OSError("not a regular file")
        yield Path(location)
        return
    with TemporaryDirectory(prefix="os2e-") as scratch:
        s3.download(location, path := Path(scratch, "object"))
        yield path


def write(location: str, content: bytes) -> None:
    """The file appears whole or not at all."""
    if location.startswith(S3):
        s3.upload(content, location)
        return
    path = Path(location)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
    partial.write_bytes(content)
    partial.replace(path)


def delete_partial(folder: str) -> None:
    """Remove what a `write` that was killed left below `folder`. None may be under way."""
    for path in () if in_s3(folder) else Path(folder).rglob(f".*{_PARTIAL}"):
        path.unlink()


def delete(location: str) -> None:
    """Remove a file, if it is there."""
    if location.startswith(S3):
        s3.delete(location)
    else:
        Path(location).unlink(missing_ok=True)


def _content_if_small(location: str, etag: str | None) -> bytes | None:
    if in_s3(location):
        return s3.read_if_small(location, under=_SMALL_OBJECT_BYTES, etag=etag)
    small = os.stat(location).st_size < _SMALL_FILE_BYTES  # noqa: PTH116 - as in `read`
    return read(location, at_most=_SMALL_FILE_BYTES) if small else None


def _walk_disk(folder: Path, parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[File]:
    real = folder.resolve()
    if real in above:  # a link back to a parent
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"{folder}: cannot be listed ({error.strerror})") from error
    for entry in entries:
        if is_clutter(entry.name):
            continue
        below = (*parts, printable(entry.name))
        if os.path.isdir(entry):  # noqa: PTH112 - False, not an error, on a loop of links
            yield from _walk_disk(Path(entry), below, above | {real})
        else:
            yield File(entry.path, below)


def _walk_s3(folder: str) -> Iterator[File]:
    for path, tag in s3.below(folder):
        parts = tuple(path.split("/"))
        if parts[-1] and not any(map(is_clutter, parts)):
            yield File(f"{folder.rstrip('/')}/{path}", parts, tag)
