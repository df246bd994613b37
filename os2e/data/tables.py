"""Label tables, and WIDER's `train.lst` and `test.lst`."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from os2e.data import cells, storage
from os2e.data.listing import Listed, Listing, Rejected, event_named, split_named
from os2e.data.settings import Split
from os2e.errors import UserError

# Each column's own name first: it wins over the others if a table has both.
_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "photo"),
    "label": ("label", "event", "class", "category"),
    "split": ("split",),
    "group": ("group",),
}
_HEADER_WITHIN_ROWS = 50


class _Row(NamedTuple):
    where: str
    path: str
    label: str
    split: Split | None = None
    group: str | None = None


def list_table(location: str) -> Listing:
    """A table with the columns path and label, and optionally split and group."""
    return _listing(storage.parent(location), _table_rows(location))


def list_wider(folder: str, lists: dict[Split, str]) -> Listing:
    """Lists whose lines are a path, then a class number."""
    rows = (row for split, location in lists.items() for row in _wider_rows(location, split))
    return _listing(folder, rows)


def _table_rows(location: str) -> Iterator[_Row]:
    tables = [
        (rows, start, columns)
        for rows in cells.readings(location)
        for start, columns in _first_header(rows, location)
    ]
    if not tables:
        raise UserError(f'{location}: found no header row with the columns "path" and "label"')
    if len(tables) > 1:
        raise UserError(f'{location}: several sheets have "path" and "label" columns; keep one')
    rows, start, columns = tables[0]
    header = [cell.strip() for cell in rows[start]]
    for number, row in enumerate(rows[start + 1 :], start=start + 2):
        row = [cell.strip() for cell in row]
        if not any(row) or row == header:
            continue
        where = f"{location}, row {number}"
        if any(row[len(header) :]):
            raise UserError(f"{where}: more cells than the header has (quote a cell with a comma)")
        found = {name: row[at] if at < len(row) else "" for name, at in columns.items()}
        if any("\n" in cell for cell in found.values()):
            raise UserError(f"{where}: a cell runs over several lines (is a quote left open?)")
        split = split_named(named := found.get("split", ""))
        if named and not split:
            raise UserError(f'{where}: the split "{named}" is not train, val or test')
        yield _Row(where, found["path"], found["label"], split, found.get("group") or None)


def _first_header(rows: cells.Rows, location: str) -> Iterator[tuple[int, dict[str, int]]]:
    """The header's row and each known column's place in it, if there is a header."""
    for start, row in enumerate(rows[:_HEADER_WITHIN_ROWS]):
        names = [re.sub(r"[\s_\-\ufeff]", "", cell).lower() for cell in row]
        columns = {
            column: names.index(spelt)
            for column, spellings in _COLUMNS.items()
            if (spelt := next((name for name in spellings if name in names), None))
        }
        if {"path", "label"} <= columns.keys():
            for at in columns.values():
                if names.count(names[at]) > 1:
                    raise UserError(f'{location}: two columns are named "{row[at]}"; keep one')
            yield start, columns
            return


def _wider_rows(location: str, split: Split) -> Iterator[_Row]:
    for number, line in enumerate(cells.text_of(location).splitlines(), start=1):
        where = f"{location}, line {number}"
        if match := re.fullmatch(r"(.*\S)\s+(\d+)", line.strip()):
            yield _Row(where, match[1], str(int(match[2])), split)
        elif line.strip():
            raise UserError(f'{where}: expected a path and a class number, got "{line[:80]}"')


def _listing(folder: str, rows: Iterable[_Row]) -> Listing:
    @cache
    def etags(s3_folder: str) -> dict[str, str | None]:
        return {file.location: file.etag for file in storage.walk(s3_folder)}

    def locate(path: str) -> tuple[str, str | None] | None:
        for form in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
            location = storage.join(folder, form)
            if storage.in_s3(location):
                if etag := etags(storage.parent(location)).get(location):
                    return location, etag
            elif Path(location).is_file():
                return location, None
        return None

    listing = Listing()
    missing = []
    for row in rows:
        path = row.path.replace("\\", "/").removeprefix("./")
        if not path:
            raise UserError(f"{row.where}: no path")
        if not row.label:
            listing.rejected.append(Rejected(path=path, reason=f"no label ({row.where})"))
        elif found := locate(path):
            event = event_named(row.label)
            photo = Listed(found[0], path, event, row.split, group=row.group, etag=found[1])
            listing.photos.append(photo)
        else:
            missing.append(row)
            listing.rejected.append(Rejected(path=path, reason=f"not found ({row.where})"))
    if len(missing) > len(listing.photos):
        raise UserError(
            f'{missing[0].where}: "{missing[0].path}" not found, nor {len(missing) - 1} more '
            "(paths are relative to the table's folder)"
        )
    listing.photos = list(dict.fromkeys(listing.photos))  # a row typed twice is one photo
    return listing
