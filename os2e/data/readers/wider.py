"""WIDER's `train.lst` and `test.lst`, whose lines are a path and a class number."""

import re
from collections.abc import Iterator

from os2e.data.cells import text_of
from os2e.data.dataset import POSITIVE, Dataset, Item
from os2e.data.labels import split_named
from os2e.data.readers.source import Source
from os2e.data.readers.tables import Row, dataset_of_rows
from os2e.data.settings import Split
from os2e.errors import UserError


def has_lists(source: Source) -> bool:
    """Whether the source is one of the lists, or a folder of training data with a `train.lst`."""
    if source.is_file:
        return source.location.lower().endswith(".lst")
    return source.ranked_for is None and "train" in _lists(source)


def read_lists(source: Source) -> Dataset:
    """Read every list in the source's folder. The class numbers become the events' names."""
    rows = [row for split, location in _lists(source).items() for row in _rows(location, split)]
    return dataset_of_rows(rows, source)


def _lists(source: Source) -> dict[Split, str]:
    return {
        split: file.location
        for file in source.files
        if len(file.parts) == 1
        and (name := file.parts[0].lower()).endswith(".lst")
        and (split := split_named(name.removesuffix(".lst")))
    }


def _rows(location: str, split: Split) -> Iterator[Row]:
    for number, line in enumerate(text_of(location).splitlines(), start=1):
        where = f"{location}, line {number}"
        if match := re.fullmatch(r"(.*\S)\s+(\d+)", line.strip()):
            yield where, Item(match[1], {str(int(match[2])): POSITIVE}, split)
        elif line.strip():
            raise UserError(f'{where}: expected a path and a class number, got "{line[:80]}"')
