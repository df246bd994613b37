"""Copy a user's photos to S3, for a cluster: each content once, and a listing that names them."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from os2e import progress
from os2e.data import s3, storage
from os2e.data.cells import MAX_TABLE_BYTES
from os2e.data.collection import Collection, Item
from os2e.data.decoding import UnreadablePhotoError, open_photo
from os2e.data.digests import UNREADABLE, content_digests, path_digests
from os2e.data.listing import Listed, Listing, Rejected
from os2e.errors import UserError
from os2e.parallel import ahead
from os2e.records import Record

SUFFIX, COLLECTION_SUFFIX = ".os2e", ".os2e-items"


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
                with open_photo(photo.location) as file:
                    content = file.read()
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
    return _upload_listing(text, name + SUFFIX, target)


def list_uploaded(location: str) -> Listing:
    with suppress(ValidationError):
        stored = _Uploaded.model_validate_json(storage.read(location, at_most=MAX_TABLE_BYTES))
        etags = {f"{stored.store}/{name}": etag for name, etag in s3.below(stored.store)}
        photos = [replace(photo, etag=etags.get(photo.location)) for photo in stored.photos]
        return Listing(photos, stored.rejected)
    raise _unreadable(location)


def upload_collection(collection: Collection, name: str, target: str) -> str:
    """`upload_photos` for detection. Clips go from disk, as they may not fit in memory."""
    store = f"{target}/clips"
    present = dict(s3.below(store))

    def sent(item: Item) -> Item | Rejected:
        if not item.location or storage.in_s3(item.location):
            return item
        if item.digest == UNREADABLE:
            return Rejected(path=item.path, reason="cannot be read")
        if item.digest not in present:
            s3.upload(Path(item.location), f"{store}/{item.digest}")
        return item.model_copy(update={"location": f"{store}/{item.digest}"})

    outcomes = list(ahead(sent, progress.tracked(collection.items)))
    text = Collection(
        items=[item for item in outcomes if isinstance(item, Item)],
        rejected=collection.rejected + [item for item in outcomes if isinstance(item, Rejected)],
    ).model_dump_json()
    return _upload_listing(text, name + COLLECTION_SUFFIX, target)


def read_collection(location: str) -> Collection:
    try:
        stored = Collection.model_validate_json(storage.read(location, at_most=MAX_TABLE_BYTES))
    except ValidationError as error:
        raise _unreadable(location) from error
    folders = {storage.parent(item.location) for item in stored.items if item.location}
    etags = {f"{folder}/{name}": etag for folder in folders for name, etag in s3.below(folder)}
    items = [i.model_copy(update={"etag": etags.get(str(i.location))}) for i in stored.items]
    return Collection(items=items, rejected=stored.rejected)


def upload_files(files: list[Path], target: str) -> str:
    """Returns the folder in S3 that holds them under their names."""
    identity = repr(sorted(zip((file.name for file in files), path_digests(files), strict=True)))
    folder = f"{target}/files/{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    present = dict(s3.below(folder))
    for file in files:
        if file.name not in present:
            s3.upload(file, f"{folder}/{file.name}")
    return folder


def _upload_listing(text: str, name: str, target: str) -> str:
    location = f"{target}/sets/{hashlib.sha256(text.encode()).hexdigest()[:16]}/{name}"
    s3.upload(text.encode(), location)
    return location


def _unreadable(location: str) -> UserError:
    return UserError(f"{location}: not a listing that this os2e can read; submit the data again")
