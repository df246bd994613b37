"""Content digests of files, remembered so that an unchanged file is read once."""

import hashlib
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from os2e.files.s3 import S3
from os2e.files.storage import File, etag, printable
from os2e.home import home
from os2e.parallel import ahead

# A file written again within one tick of the file system's clock keeps its times, so a digest is
# remembered only once the file is older than the coarsest tick in use (FAT's two seconds).
_SETTLED_NS = 2_100_000_000
UNREADABLE = "unreadable"
"""The start of the digest of a file that cannot be read. The rest tells such files apart."""


def content_digests(files: Iterable[File]) -> list[str]:
    """One digest a file: SHA-256 on disk, the ETag in S3."""
    files = list(files)
    home().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home() / "digests.db", timeout=60)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS digests (path BLOB PRIMARY KEY, stamp, digest)")
        stamps = [stamp(file, settled_ns=_SETTLED_NS) for file in files]
        digests = [_recall(db, file, now) for file, now in zip(files, stamps, strict=True)]
        unknown = [index for index, digest in enumerate(digests) if not digest]
        learnt = []
        for index, digest in zip(unknown, ahead(_digest, (files[i] for i in unknown)), strict=True):
            digests[index] = digest
            if stamps[index] and not digest.startswith(UNREADABLE):
                learnt.append((os.fsencode(files[index].location), stamps[index], digest))
        with db:
            db.executemany("INSERT OR REPLACE INTO digests VALUES (?, ?, ?)", learnt)
    return digests


def path_digests(paths: Iterable[Path]) -> list[str]:
    """`content_digests` of files on disk."""
    return content_digests(File(str(path), ()) for path in paths)


def file_digests(locations: Sequence[str]) -> dict[str, str]:
    """`content_digests` by location, of files whose ETags are not known yet."""
    files = ahead(lambda location: File(location, (), etag(location)), locations)
    return dict(zip(locations, content_digests(files), strict=True))


def stamp(file: File, *, settled_ns: int = 0) -> str:
    """What changes whenever a local file's content does, or "" if it is missing or too new."""
    try:
        stat = Path(file.location).stat()
    except OSError:
        return ""
    if settled_ns and time.time_ns() - stat.st_ctime_ns < settled_ns:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"


def _recall(db: sqlite3.Connection, file: File, now: str) -> str:
    if file.location.startswith(S3):
        is_checksum = re.fullmatch(r'"?[0-9a-f]{32}(-\d+)?"?', file.etag or "")
        if file.etag and not is_checksum:  # some gateways' ETags tell only a date and a size
            return f"{file.etag} {file.location}"
        return file.etag or _unreadable(file)
    query = "SELECT digest FROM digests WHERE path = ? AND stamp = ?"
    row = db.execute(query, (os.fsencode(file.location), now)).fetchone()
    return str(row[0]) if row else ""


def _digest(file: File) -> str:
    path = Path(file.location)
    if not path.is_file():
        return _unreadable(file)
    try:
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return _unreadable(file)  # whoever decodes it reports the cause


def _unreadable(file: File) -> str:
    return f"{UNREADABLE} {printable(file.location)}"
