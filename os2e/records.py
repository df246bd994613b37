"""The base of every settings section and stored JSON document."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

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
        """Write it as JSON."""
        path.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        return cls.model_validate_json(path.read_bytes())


R = TypeVar("R", bound=Record)


def read_versioned(kind: type[R], path: Path, upgraded: Callable[[Any], Any]) -> R:
    """A stored document, which may come from an earlier or a later release, or from a bad copy."""
    newest = kind.model_fields["format_version"].default
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > newest:
            raise UserError(
                f"{path}: format {stored['format_version']} is newer than this os2e, which reads "
                f"{newest}; upgrade os2e"
            )
        return kind.model_validate(upgraded(stored))
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
        raise UserError(f"{path}: damaged; export or copy it again") from error
