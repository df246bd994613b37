"""The user's own features: `.npz` with `ids` and `features`, or Parquet."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.data.headers import squeezed
from os2e.data.ids import matches
from os2e.errors import UserError
from os2e.files import storage

_ID_COLUMNS = ("id", "ids", "clipid", "path")
_LABEL_COLUMNS = ("label", "class", "event", "target", "relevance", "split", "group")
"""These would give the answers away."""


class Vectors(NamedTuple):
    """One file of the user's features: a row of values for each id."""

    ids: list[str]
    values: FloatArray
    """(items, values)"""

    def rows_of(self, items: Sequence[str], file: str) -> IntArray:
        """Each item's row, or -1 if it has none. Refuses a file that lacks most of the items."""
        rows = np.array([-1 if row is None else row for row in matches(items, self.ids)])
        if (lacking := rows < 0).mean() > 0.5:
            raise UserError(
                f"{file}: it has no id for {lacking.sum()} of {len(items)} items, such as "
                f'"{items[int(lacking.argmax())]}"; its own look like "{self.ids[0]}"'
            )
        return rows


def all_ids(tables: Iterable[Vectors]) -> list[str]:
    """The union of the files' ids, each spelt as in the first file that has it."""
    ids: list[str] = []
    for table in tables:
        known = set(matches(ids, table.ids))
        ids += [id_ for row, id_ in enumerate(table.ids) if row not in known]
    return ids


def feature_name(location: str) -> str:
    """The name of a file's feature: the file's name without its suffix."""
    return PurePosixPath(location).stem


def check_feature_files(locations: Sequence[str]) -> None:
    """Refuse feature files that are missing, of an unknown format, or named alike."""
    for location in locations:
        if PurePosixPath(location).suffix.lower() not in _READERS:
            raise UserError(f"{location}: features must be an .npz or a .parquet file")
        if not storage.is_file(location):
            raise UserError(f"{location}: no such file")
    for name, count in Counter(map(feature_name, locations)).items():
        if count > 1:
            raise UserError(f'two feature files are named "{name}"; rename one')


def read_vectors(location: str) -> Vectors:
    """Read a file of features, refusing repeated ids and values that are not finite numbers."""
    try:
        with storage.on_disk(location) as path:
            raw_ids, values = _READERS[PurePosixPath(location).suffix.lower()](path)
    except UserError as error:
        raise UserError(f"{location}: {error}") from error
    except Exception as error:  # each library has its own errors for a damaged file
        raise UserError(f"{location}: not a readable file of features ({error})") from error
    ids = [_text(each) for each in raw_ids]
    if values.ndim != 2 or len(values) != len(ids) or not values.size:
        raise UserError(
            f"{location}: expected a row for each of {len(ids)} ids, not {values.shape}"
        )
    if values.dtype.kind not in "fiub":
        raise UserError(f"{location}: the features are {values.dtype}, not numbers")
    if len(set(ids)) < len(ids):
        raise UserError(f'{location}: the id "{Counter(ids).most_common(1)[0][0]}" occurs twice')
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise UserError(
            f'{location}: the row of "{ids[finite.argmin()]}" holds NaN or infinity; leave out an '
            "item that lacks this feature, or give it zeros"
        )
    return Vectors(ids, values)


def _npz(path: Path) -> tuple[list[Any], FloatArray]:
    with np.load(path) as arrays:
        if not {"ids", "features"} <= set(arrays):
            raise UserError(f'expected the arrays "ids" and "features", not {list(arrays)}')
        try:
            return arrays["ids"].ravel().tolist(), arrays["features"]
        except ValueError as error:
            raise UserError(
                "it holds pickled objects, which are not safe to open; save the ids as "
                "np.array(ids, dtype=str), and the features as one array of numbers"
            ) from error


def _parquet(path: Path) -> tuple[list[Any], FloatArray]:
    """The feature is the columns that hold lists, or without any, those that hold numbers."""
    import pandas as pd

    table = pd.read_parquet(path)
    table = table.reset_index(drop=table.index.name is None)
    named = {squeezed(str(column)): column for column in table}
    key = next((named[name] for name in _ID_COLUMNS if name in named), None)
    if key is None:
        raise UserError('found no column "id"')
    table = table.drop(columns=[named[name] for name in _LABEL_COLUMNS if name in named])
    ids, columns = table.pop(key).tolist(), [column for _, column in table.items()]
    lists = [np.stack(column.tolist()) for column in columns if np.ndim(column.iloc[0]) == 1]
    return ids, np.hstack(lists) if lists else table.select_dtypes("number").to_numpy(np.float32)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


_READERS = {".npz": _npz, ".parquet": _parquet}
