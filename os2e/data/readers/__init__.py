"""One reader for each layout of data, shared by `run`, `detect` and `inspect`."""

from collections.abc import Callable

from os2e.data.dataset import Dataset
from os2e.data.readers import folders, tables, uploaded, wider
from os2e.data.readers.source import Source
from os2e.errors import UserError

LAYOUTS = "class folders, a label table (CSV, TSV, xlsx, Parquet), or train.lst and test.lst"

# Each layout's test and its reader. The first whose test passes is used.
_READERS: list[tuple[Callable[[Source], bool], Callable[[Source], Dataset]]] = [
    (uploaded.is_listing, uploaded.read_listing),
    (tables.is_table, tables.read_table),
    (wider.has_lists, wider.read_lists),
    (folders.is_archive, folders.read_archive),
    (folders.is_folder, folders.read_class_folders),
]


def read_dataset(source: Source) -> Dataset:
    """List the items at a location, with their labels as the user spelt them."""
    for accepts, read in _READERS:
        if accepts(source):
            return read(source)
    raise UserError(f"{source.location}: expected {LAYOUTS}")
