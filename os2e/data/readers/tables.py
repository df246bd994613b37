"""Label tables, of which NIST's JudgementMD is one."""

import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from urllib.parse import unquote

from os2e.data import cells
from os2e.data.dataset import NEGATIVE, Dataset, Item, Rejected
from os2e.data.headers import NoHeaderError, named_rows
from os2e.data.ids import matches
from os2e.data.labels import check_single, event_named, role_named, split_named
from os2e.data.listing import clips_and_photos
from os2e.data.readers.source import Source
from os2e.errors import UserError
from os2e.files import storage
from os2e.files.storage import File

Row = tuple[str, Item]
"""A row's place in its file, for messages, and the item that it describes."""

_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "photo", "filenames"),
    "label": ("label", "event", "class", "category", "labels"),
    "split": ("split",),
    "group": ("group",),
}
# Recognition ignores these: a workbook's sheet of class ids and labels lists no photos.
_DETECTION_COLUMNS = _COLUMNS | {
    "path": (*_COLUMNS["path"], "clipid", "clip", "video", "id"),
    "label": (*_COLUMNS["label"], "eventid"),
    "relevance": ("relevance", "instancetype", "judgement", "judgment"),
}


def is_table(source: Source) -> bool:
    """Whether the source is a file in one of the table formats."""
    return source.is_file and cells.is_table(source.location)


def read_table(source: Source) -> Dataset:
    """Read an item from each row: a path and a label, and optionally a split and a group."""
    columns = _DETECTION_COLUMNS if source.detection else _COLUMNS
    try:
        rows = list(named_rows(source.location, columns, ("path", "label")))
    except NoHeaderError:
        if source.ranked_for is None:
            raise
        rows = list(named_rows(source.location, columns, ("path",)))
    check_single(
        ((where, row.get("label", "")) for where, row in rows),
        "give each of an item's events a row"
        if source.detection
        else "keep one label a photo, or give each label a row and use os2e detect",
    )
    return dataset_of_rows([(where, _item(row, where)) for where, row in rows], source)


def dataset_of_rows(rows: Sequence[Row], source: Source) -> Dataset:
    """Find the rows' files, and reject each path that lacks its file or its label."""
    paths = [item.path.replace("\\", "/").removeprefix("./") for _, item in rows]
    usable = {p for p, (_, item) in zip(paths, rows, strict=True) if not source.lacks_label(item)}
    files = _find_files(sorted(usable), source) if source.needs_files else {}
    items, reasons, missing = [], dict[str, str](), dict[str, str]()
    for path, (where, item) in zip(paths, rows, strict=True):
        if path not in usable:
            reasons.setdefault(path, f"no label ({where})")
        elif source.needs_files and path not in files:
            reasons.setdefault(path, f"not found ({where})")
            missing.setdefault(path, where)
        elif not source.lacks_label(item):
            location, _, etag = files.get(path) or (None, (), None)
            items.append(replace(item, path=path, location=location, etag=etag))
    if len(missing) > len(files):
        path, where = next(iter(missing.items()))
        hint = "; if you have the items' features, give them with --features"
        raise UserError(
            f'{where}: "{path}" not found, nor {len(missing) - 1} more (paths are relative to '
            f"the table's folder){hint if source.detection else ''}"
        )
    return Dataset(items=items, rejected=[Rejected(path=p, reason=r) for p, r in reasons.items()])


def _item(row: dict[str, str], where: str) -> Item:
    if not row["path"]:
        raise UserError(f"{where}: no path or id")
    split = split_named(named := row.get("split", ""))
    if named and not split:
        raise UserError(f'{where}: the split "{named}" is not train, val or test')
    if (role := role_named(relevance := row.get("relevance", ""))) is None:
        raise UserError(
            f'{where}: "{relevance}" is not positive, related, near_miss, not_sure or negative'
        )
    labels = {event: role} if (event := event_named(row.get("label", ""))) else None
    return Item(row["path"], {} if role == NEGATIVE else labels, split, row.get("group") or None)


def _find_files(paths: Collection[str], source: Source) -> dict[str, File]:
    """The file of each path that has one, however its accents are spelt, and even as a URL.

    In detection, a bare name may also be that of one file anywhere below the table's folder.
    """
    folder = source.folder

    @cache
    def etags(s3_folder: str) -> dict[str, str | None]:
        return {file.location: file.etag for file in storage.walk(s3_folder)}

    def find(path: str) -> File | None:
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

    found = {path: file for path in paths if (file := find(path))}
    if source.detection and (bare := [p for p in paths if p not in found and "/" not in p]):
        files = list(clips_and_photos(source.files))
        places = matches(bare, ["/".join(file.parts) for file in files])
        found |= {path: files[at] for path, at in zip(bare, places, strict=True) if at is not None}
    return found
