"""A table file as rows of text, exactly as typed."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

import charset_normalizer

from os2e.errors import UserError
from os2e.files import storage
from os2e.media.formats import starts_like_a_photo

MAX_TABLE_BYTES = 2**29
EMBEDDED = "\0a picture"
"""Stands for a cell that holds a photo's bytes."""
Rows = list[list[str]]


def is_table(location: str) -> bool:
    """Whether the file's suffix is that of a table format."""
    return PurePosixPath(location).suffix.lower() in _READERS


def readings(location: str) -> Iterator[Rows]:
    """The ways to read the file: one for each sheet of a workbook, or each delimiter of a text."""
    reader = _READERS[PurePosixPath(location).suffix.lower()]
    content = content_of(location)
    try:
        yield from reader(content, location)
    except UserError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise UserError(f"{location}: not a readable table ({error})") from error


def text_of(location: str) -> str:
    """Read a text file in UTF-8, UTF-16 or Windows-1252."""
    return _decoded(content_of(location), location)


def content_of(location: str) -> bytes:
    """Read a file's bytes, refusing one that is unreadable or over the size limit."""
    try:
        content = storage.read(location, at_most=MAX_TABLE_BYTES)
    except OSError as error:
        raise UserError(f"{location}: cannot be read ({error.strerror})") from error
    if len(content) == MAX_TABLE_BYTES:
        raise UserError(f"{location}: larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB")
    return content


def _decoded(content: bytes, location: str) -> str:
    """Left to choose among all code pages, the library takes a few French words for Czech."""
    found = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if found is None:
        raise UserError(f"{location}: not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    return str(found)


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
    if isinstance(value, dict) and "bytes" in value:  # Hugging Face's Image feature
        value = value["bytes"] or value.get("path")
    if isinstance(value, bytes):
        return EMBEDDED if starts_like_a_photo(value) else value.decode(errors="replace")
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
