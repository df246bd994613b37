"""The listing that `os2e submit` uploads: a dataset as JSON."""

import json
from dataclasses import replace
from pathlib import PurePosixPath

from os2e.data.cells import content_of
from os2e.data.dataset import FORMAT_VERSION, Dataset, Rejected
from os2e.data.readers.source import Source
from os2e.data.uploads import SUFFIX
from os2e.errors import UserError
from os2e.files import s3, storage
from os2e.migrations import upgraded_dataset


def is_listing(source: Source) -> bool:
    """Whether the source is a listing. Earlier releases' suffixes begin with today's."""
    return source.is_file and PurePosixPath(source.location).suffix.startswith(SUFFIX)


def read_listing(source: Source) -> Dataset:
    """Read a listing of any released format, with the ETags that its objects have now."""
    stored = _parsed(source.location)
    objects = (i.location for i in stored.items if i.location and storage.in_s3(i.location))
    folders = set(map(storage.parent, objects))
    etags = {f"{folder}/{name}": etag for folder in folders for name, etag in s3.below(folder)}
    items, rejected = [], list(stored.rejected)
    for item in stored.items:
        if source.lacks_label(item):
            rejected.append(Rejected(path=item.path, reason="no label"))
        elif source.needs_files and not item.location:
            rejected.append(Rejected(path=item.path, reason="listed without its file"))
        else:
            items.append(replace(item, etag=etags.get(str(item.location)), digest="", unit=None))
    return Dataset(items=items, rejected=rejected)


def _parsed(location: str) -> Dataset:
    try:
        stored = json.loads(content_of(location))
        if (version := stored["format_version"]) <= FORMAT_VERSION:
            return Dataset.model_validate(upgraded_dataset(stored))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{location}: not a listing that this os2e can read; submit the data again"
        ) from error
    raise UserError(
        f"{location}: listing format {version} is newer than this os2e, which reads "
        f"{FORMAT_VERSION}; upgrade os2e"
    )
