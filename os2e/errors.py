"""The errors that are the user's to fix."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class UserError(ValueError):
    """Bad input or settings. The message names the thing, the cause and the way out."""


class DamagedError(UserError):
    """A stored file is gone, or is not what was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is damaged or gone; start the run again to compute it anew"


def closest(wrong: str, known: Iterable[str], *, prefix: str = "") -> str:
    """A 'did you mean "..."?' hint for a misspelt name, or "" if no known name is close."""
    close = difflib.get_close_matches(wrong, list(known), n=1)
    return f'did you mean "{prefix}{close[0]}"?' if close else ""


def suggest(wrong: str, known: Iterable[str], *, prefix: str = "") -> str:
    """A hint for an unknown name: the closest known one, or else a list of them all."""
    names = list(known)
    return closest(wrong, names, prefix=prefix) or f"choose from {', '.join(names)}"
