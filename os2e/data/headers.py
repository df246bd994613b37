"""Find a table's header, and read its rows by the columns' names."""

import re
from collections.abc import Iterator, Mapping, Sequence

from os2e.data import cells
from os2e.errors import UserError

Columns = Mapping[str, Sequence[str]]
"""Each column's spellings, in lower case and without spaces. An earlier one wins."""
_HEADER_WITHIN_ROWS = 50


class NoHeaderError(UserError):
    """A table has no row that names the required columns."""


def named_rows(
    location: str, columns: Columns, required: Sequence[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells in those `columns` that the table has."""
    tables = []
    for rows in cells.readings(location):
        header = _first_header(rows, columns, required, location)
        if header and (rows, *header) not in tables:  # one column reads alike with any delimiter
            tables.append((rows, *header))
    names = " and ".join(f'"{name}"' for name in required)
    if not tables:
        raise NoHeaderError(f"{location}: found no header row with the columns {names}")
    if len(tables) > 1:
        raise UserError(f"{location}: several sheets have {names} columns; keep one")
    rows, start, places = tables[0]
    titles = [cell.strip() for cell in rows[start]]
    for number, row in enumerate(rows[start + 1 :], start=start + 2):
        row = [cell.strip() for cell in row]
        if not any(row) or row == titles:
            continue
        where = f"{location}, row {number}"
        if any(row[len(titles) :]):
            raise UserError(f"{where}: more cells than the header has (quote a cell with a comma)")
        found = {name: row[at] if at < len(row) else "" for name, at in places.items()}
        if cells.EMBEDDED in found.values():
            raise UserError(
                f"{location}: it holds the photos themselves, which os2e does not read from a "
                'table; save them as files, and put their paths in a column "path"'
            )
        if any("\n" in cell for cell in found.values()):
            raise UserError(f"{where}: a cell runs over several lines (is a quote left open?)")
        yield where, found


def squeezed(name: str) -> str:
    """Normalise a column's name: `Clip ID` and `clip_id` both become "clipid"."""
    return re.sub(r"[\s_\-\ufeff]", "", name).lower()


def _first_header(
    rows: cells.Rows, columns: Columns, required: Sequence[str], location: str
) -> tuple[int, dict[str, int]] | None:
    """The header's row and each known column's place in it, if there is a header."""
    for start, row in enumerate(rows[:_HEADER_WITHIN_ROWS]):
        names = [squeezed(cell) for cell in row]
        places = {
            column: names.index(spelt)
            for column, spellings in columns.items()
            if (spelt := next((name for name in spellings if name in names), None))
        }
        if places.keys() >= set(required):
            for at in places.values():
                if names.count(names[at]) > 1:
                    raise UserError(f'{location}: two columns are named "{row[at]}"; keep one')
            return start, places
    return None
