"""Copy a user's photos to S3, for a cluster: each content once, and a listing that names them."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from os2e import progress
from os2e.data import s3, storage
from os2e.data.cells import MAX_TABLE_BYTES
from os2e.data.decoding import UnreadablePhotoError, read_photo
from os2e.data.digests import content_digests, path_digests
from os2e.data.listing import Listed, Listing, Rejected
from os2e.errors import UserError
from os2e.parallel import ahead
from os2e.records import Record

SUFFIX = ".os2e"


class _Uploaded(Record):
    format_version: int = 1
    store: str
    photos: list[Listed]
    rejected: list[Rejected]


def upload_photos(listing: Listing, name: str, target: str) -> str:
    """Returns a location that reads as DATA, with the listing's paths, labels and splits."""
    store = f"{target}/photos"
    present = dict(s3.below(store))

    def sent(item: tuple[Listed, str]) -> Listed | Rejected:
        photo, digest = item
        if digest not in present:
            try:
                content = read_photo(photo.location)
            except UnreadablePhotoError as error:
                return Rejected(path=photo.path, reason=str(error))
            digest = hashlib.sha256(content).hexdigest()
            s3.upload(content, f"{store}/{digest}")
        return replace(photo, location=f"{store}/{digest}", etag=None)

    digests = content_digests(photo.file for photo in listing.photos)
    outcomes = list(ahead(sent, zip(progress.tracked(listing.photos), digests, strict=True)))
    text = _Uploaded(
        store=store,
        photos=[photo for photo in outcomes if isinstance(photo, Listed)],
        rejected=listing.rejected + [photo for photo in outcomes if isinstance(photo, Rejected)],
    ).model_dump_json()
    location = f"{target}/sets/{hashlib.sha256(text.encode()).hexdigest()[:16]}/{name}{SUFFIX}"
    s3.upload(text.encode(), location)
    return location


def list_uploaded(location: str) -> Listing:
    with suppress(ValidationError):
        stored = _Uploaded.model_validate_json(storage.read(location, at_most=MAX_TABLE_BYTES))
        etags = {f"{stored.store}/{name}": etag for name, etag in s3.below(stored.store)}
        photos = [replace(photo, etag=etags.get(photo.location)) for photo in stored.photos]
        return Listing(photos, stored.rejected)
    raise UserError(f"{location}: not a listing that this os2e can read; submit the data again")


def upload_files(files: list[Path], target: str) -> str:
    """Returns the folder in S3 that holds them under their names."""
    identity = repr(sorted(zip((file.name for file in files), path_digests(files), strict=True)))
    folder = f"{target}/files/{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    present = dict(s3.below(folder))
    for file in files:
        if file.name not in present:
            s3.upload(file, f"{folder}/{file.name}")
    return folder
