"""A table file as rows of text, exactly as typed."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from os2e.data import storage
from os2e.errors import UserError

MAX_TABLE_BYTES = 2**29
Rows = list[list[str]]


def is_table(location: str) -> bool:
    return PurePosixPath(location).suffix.lower() in _READERS


def readings(location: str) -> Iterator[Rows]:
    """The ways to read the file: one for each sheet of a workbook, or each delimiter of a text."""
    reader = _READERS[PurePosixPath(location).suffix.lower()]
    content = _content(location)
    try:
        yield from reader(content, location)
    except UserError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise UserError(f"{location}: not a readable table ({error})") from error


def text_of(location: str) -> str:
    return _decoded(_content(location), location)


def _content(location: str) -> bytes:
    try:
        content = storage.read(location, at_most=MAX_TABLE_BYTES)
    except OSError as error:
        raise UserError(f"{location}: cannot be read ({error.strerror})") from error
    if len(content) == MAX_TABLE_BYTES:
        raise UserError(f"{location}: larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB")
    return content


def _decoded(content: bytes, location: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{location}, line {line}: not UTF-8 text (save it as UTF-8)") from error


def _delimited(content: bytes, location: str) -> Iterator[Rows]:
    text = _decoded(content, location)
    for delimiter in ",;\t|":
        lines = io.StringIO(text, newline="")
        yield list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _workbook(content: bytes, location: str) -> Iterator[Rows]:
    import openpyxl

    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True):
        sheet.reset_dimensions()  # some programs write a wrong extent, which would hide rows
        yield [[_text(value) for value in row] for row in sheet.iter_rows(values_only=True)]


def _parquet(content: bytes, location: str) -> Iterator[Rows]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read()
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    yield [table.column_names, *([_text(value) for value in row] for row in rows)]


def _text(value: object) -> str:
    if value is None or value != value:  # NaN
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


_READERS: dict[str, Callable[[bytes, str], Iterator[Rows]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".xlsx": _workbook,
    ".parquet": _parquet,
}
