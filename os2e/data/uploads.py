"""Copy a user's files to S3, for a cluster: each content once, and a listing that names them."""

import hashlib
import shutil
import threading
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from os2e import progress
from os2e.data.dataset import Dataset, Item
from os2e.errors import UserError
from os2e.files import s3, storage
from os2e.files.digests import UNREADABLE, path_digests
from os2e.parallel import ahead

SUFFIX = ".os2e"
_LARGE_BYTES = 2**26
_ONE_LARGE_COPY = threading.Lock()


def upload_dataset(dataset: Dataset, name: str, target: str) -> str:
    """Upload the items' local files and a listing, and return the listing's location.

    That location reads as DATA, with the same paths, labels and splits.
    """
    store, digested = f"{target}/items", dataset.digested()
    local = {item.digest: Path(item.file.location) for item in digested.items if _is_local(item)}
    errors = {digest: "cannot be read" for digest in local if digest.startswith(UNREADABLE)}
    absent = sorted(local.keys() - errors.keys() - dict(s3.below(store)).keys())
    list(ahead(lambda digest: _send(local[digest], digest, store), progress.tracked(absent)))

    readable = digested.without(errors)
    items = [
        replace(item, location=f"{store}/{item.digest}") if _is_local(item) else item
        for item in readable.items
    ]
    listing = Dataset(items=items, rejected=readable.rejected).model_dump_json().encode()
    location = f"{target}/sets/{hashlib.sha256(listing).hexdigest()[:16]}/{name}{SUFFIX}"
    s3.upload(listing, location)
    return location


def upload_files(files: list[Path], target: str) -> str:
    """Upload files under their own names, and return the folder in S3 that holds them."""
    identity = repr(sorted(zip((file.name for file in files), path_digests(files), strict=True)))
    folder = f"{target}/files/{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    present = dict(s3.below(folder))
    for file in files:
        if file.name not in present:
            s3.upload(file, f"{folder}/{file.name}")
    return folder


def _is_local(item: Item) -> bool:
    return item.location is not None and not storage.in_s3(item.location)


def _send(file: Path, digest: str, store: str) -> None:
    """Upload a checked copy, so that a file edited meanwhile is not stored under a wrong digest."""
    try:
        turn = _ONE_LARGE_COPY if file.stat().st_size > _LARGE_BYTES else nullcontext()
        with turn, TemporaryDirectory(prefix="os2e-") as scratch:
            copy = shutil.copyfile(file, Path(scratch, "copy"))
            with copy.open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() != digest:
                    raise UserError(f"{file} changed while it was being read; submit again")
            s3.upload(copy, f"{store}/{digest}")
    except OSError as error:
        raise UserError(
            f"{file}: cannot be uploaded ({error.strerror}); check the file, and that TMPDIR has "
            "room for a copy"
        ) from error
