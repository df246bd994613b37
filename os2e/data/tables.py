"""Label tables, and WIDER's `train.lst` and `test.lst`."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

from os2e.data import cells, storage
from os2e.data.headers import named_rows
from os2e.data.labels import check_single, event_named, split_named
from os2e.data.listing import Listed, Listing, Rejected
from os2e.data.settings import Split
from os2e.data.storage import File
from os2e.errors import UserError

COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "photo", "filenames"),
    "label": ("label", "event", "class", "category", "labels"),
    "split": ("split",),
    "group": ("group",),
}


class _Row(NamedTuple):
    where: str
    path: str
    label: str
    split: Split | None = None
    group: str | None = None


def list_table(location: str) -> Listing:
    """A table with the columns path and label, and optionally split and group."""
    rows = list(_table_rows(location))
    way_out = "keep one label a photo, or give each label a row and use os2e detect"
    check_single(((row.where, row.label) for row in rows), way_out)
    return _listing(storage.parent(location), rows)


def list_wider(folder: str, lists: dict[Split, str]) -> Listing:
    """Lists whose lines are a path, then a class number."""
    rows = (row for split, location in lists.items() for row in _wider_rows(location, split))
    return _listing(folder, rows)


def split_in(row: dict[str, str], where: str) -> Split | None:
    split = split_named(named := row.get("split", ""))
    if named and not split:
        raise UserError(f'{where}: the split "{named}" is not train, val or test')
    return split


def locator(folder: str) -> Callable[[str], File | None]:
    """Finds a table's paths from its folder, however their accents are spelt, and even as URLs."""

    @cache
    def etags(s3_folder: str) -> dict[str, str | None]:
        return {file.location: file.etag for file in storage.walk(s3_folder)}

    def locate(path: str) -> File | None:
        typed = (path, unquote(re.sub(r"^file://(localhost)?", "", path)))
        accented = (unicodedata.normalize(form, each) for each in typed for form in ("NFC", "NFD"))
        for form in chain([path], accented):
            location = storage.join(folder, form)
            if storage.in_s3(location):
                if etag := etags(storage.parent(location)).get(location):
                    return File(location, (), etag)
            elif os.path.isfile(location):  # noqa: PTH113 - False, not an error, on a long name
                return File(location, ())
        return None

    return locate


def _table_rows(location: str) -> Iterator[_Row]:
    for where, row in named_rows(location, COLUMNS, ("path", "label")):
        yield _Row(where, row["path"], row["label"], split_in(row, where), row.get("group") or None)


def _wider_rows(location: str, split: Split) -> Iterator[_Row]:
    for number, line in enumerate(cells.text_of(location).splitlines(), start=1):
        where = f"{location}, line {number}"
        if match := re.fullmatch(r"(.*\S)\s+(\d+)", line.strip()):
            yield _Row(where, match[1], str(int(match[2])), split)
        elif line.strip():
            raise UserError(f'{where}: expected a path and a class number, got "{line[:80]}"')


def _listing(folder: str, rows: Iterable[_Row]) -> Listing:
    listing, locate = Listing(), locator(folder)
    missing = []
    for row in rows:
        path = row.path.replace("\\", "/").removeprefix("./")
        if not path:
            raise UserError(f"{row.where}: no path")
        if not (event := event_named(row.label)):
            listing.rejected.append(Rejected(path=path, reason=f"no label ({row.where})"))
        elif found := locate(path):
            photo = Listed(found.location, path, event, row.split, group=row.group, etag=found.etag)
            listing.photos.append(photo)
        else:
            missing.append(row)
            listing.rejected.append(Rejected(path=path, reason=f"not found ({row.where})"))
    if len(missing) > len(listing.photos):
        raise UserError(
            f'{missing[0].where}: "{missing[0].path}" not found, nor {len(missing) - 1} more '
            "(paths are relative to the table's folder)"
        )
    return listing
