"""The base of every settings section and stored JSON document."""

import json
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from os2e.errors import UserError


class Record(BaseModel):
    """Typed, immutable, and strict about unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def save(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())


R = TypeVar("R", bound=Record)


def read_versioned(kind: type[R], path: Path, newest: int) -> R:
    """A bundle's manifest, which may come from a later release, or a bad copy."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > newest:
            raise UserError(
                f"{path.parent}: bundle format {stored['format_version']} is newer than this "
                f"os2e, which reads {newest}; upgrade os2e"
            )
        return kind.model_validate(stored)
    except (json.JSONDecodeError, ValidationError, KeyError, TypeError) as error:
        raise UserError(f"{path}: damaged; export or copy the bundle again") from error
