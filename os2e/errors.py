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
    """The end of a message about an unknown name: the known one that was meant, or nothing."""
    close = difflib.get_close_matches(wrong, list(known), n=1)
    return f'did you mean "{prefix}{close[0]}"?' if close else ""


def suggest(wrong: str, known: Iterable[str], *, prefix: str = "") -> str:
    """`closest`, or else all the known names."""
    names = list(known)
    return closest(wrong, names, prefix=prefix) or f"choose from {', '.join(names)}"
