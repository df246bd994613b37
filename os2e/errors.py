"""The one error that is the user's to fix."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input or settings. The message names the thing, the cause and the way out."""


def suggest(wrong: str, known: Iterable[str], *, prefix: str = "") -> str:
    """The end of a message about an unknown name: the closest known one, or all of them."""
    names = list(known)
    if close := difflib.get_close_matches(wrong, names, n=1):
        return f'did you mean "{prefix}{close[0]}"?'
    return f"choose from {', '.join(names)}"
