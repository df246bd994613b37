"""Read-only access to files, on disk or at `s3://bucket/key`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from os2e.errors import UserError

S3 = "s3://"
_CLUTTER = {
    "__macosx", "@eadir", "#recycle", "$recycle.bin", "system volume information",
    "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "lost+found",
}  # fmt: skip


class File(NamedTuple):
    location: str
    parts: tuple[str, ...]
    """Its path below the folder that was walked."""
    etag: str | None = None


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or left behind by an operating system or a NAS."""
    return name.startswith(".") or name.lower() in _CLUTTER


def absolute(location: str) -> str:
    if location.startswith(S3):
        return location.rstrip("/")
    return os.path.abspath(Path(location).expanduser())  # noqa: PTH100 - links stay as they are


def join(folder: str, path: str) -> str:
    """`path` if it is absolute, else `path` below `folder`."""
    if path.startswith(S3):
        return path
    if folder.startswith(S3):
        return S3 + os.path.normpath(f"{folder.removeprefix(S3)}/{path}")
    return os.path.normpath(Path(folder, path))


def parent(location: str) -> str:
    return location.rpartition("/")[0] if location.startswith(S3) else str(Path(location).parent)


def printable(path: str) -> str:
    """A name that is not valid UTF-8 on disk, made safe to print and to store."""
    return os.fsencode(path).decode(errors="backslashreplace")


def is_file(location: str) -> bool:
    if not location.startswith(S3):
        return Path(location).is_file()
    bucket, key = _bucket_and_key(location)
    with _s3(location) as s3:
        found = s3.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
    return any(item["Key"] == key for item in found) and not key.endswith("/")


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
        path = Path(location)
        if path.exists() and not path.is_file():
            raise OSError("not a regular file")
        with path.open("rb") as file:
            return file.read(min(at_most, path.stat().st_size))
    bucket, key = _bucket_and_key(location)
    with _s3(location) as s3, s3.get_object(Bucket=bucket, Key=key)["Body"] as body:
        return bytes(body.read(at_most))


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
    bucket, key = _bucket_and_key(folder.rstrip("/") + "/")
    with _s3(folder) as s3:
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key):
            for item in page.get("Contents", []):
                parts = tuple(item["Key"].removeprefix(key).split("/"))
                if parts[-1] and not any(map(is_clutter, parts)):
                    yield File(f"{S3}{bucket}/{item['Key']}", parts, item["ETag"])


def _bucket_and_key(location: str) -> tuple[str, str]:
    bucket, _, key = location.removeprefix(S3).partition("/")
    return bucket, key


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    patience = Config(connect_timeout=3, retries={"max_attempts": 2}, max_pool_connections=32)
    return boto3.Session().client("s3", config=patience)


@contextmanager
def _s3(location: str) -> Iterator[Any]:
    """The S3 client. A missing object is an OSError; any other failure concerns them all."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield _client()
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError) and error.response["Error"]["Code"] == "NoSuchKey":
            raise FileNotFoundError(2, "No such object") from error
        raise UserError(
            f"{location}: {error} (check the bucket's name, AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)"
        ) from error
