"""Write CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(file: TextIO, rows: Iterable[Iterable[object]], *, quoted: bool = False) -> None:
    """Write rows. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(
        file, lineterminator="\n", quoting=csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL
    )
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
            for cell in row
        )


def save_csv(
    path: Path, titles: Iterable[object], rows: Iterable[Iterable[object]], *, quoted: bool = False
) -> None:
    """Write a UTF-8 CSV file with `titles` as its header, creating its folder if needed."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, chain([titles], rows), quoted=quoted)
