"""Terminal output, with control characters in users' text escaped."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def plain(text: str) -> str:
    """Escape line breaks and the other control characters that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    """Print a line of results to standard output."""
    print(plain(text))


def tell(text: str) -> None:
    """Print a message to standard error, which keeps it out of piped output."""
    print(plain(text), file=sys.stderr)


def print_json(value: object) -> None:
    """Print one JSON value to standard output."""
    print(json.dumps(value, indent=1))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, text: int = 1) -> None:
    """Print a table, uncut. The first `text` columns are left-aligned, and the rest right."""
    lines = [[plain(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            c + g if at < text else g + c for at, (c, g) in enumerate(zip(line, gaps, strict=True))
        ]
        print("  ".join(cells).rstrip())


def print_some(lines: Sequence[str], *, limit: int = 10) -> None:
    """Print the first `limit` lines, indented, and count the rest."""
    for line in lines[:limit]:
        say(f"  {line}")
    if len(lines) > limit:
        say(f"  and {len(lines) - limit} more (--json lists them all)")


def percent(share: float | None) -> str:
    """Format a fraction as a percentage without its sign, or None as a dash."""
    return "-" if share is None else f"{100 * share:.1f}"


def cost(ndc: float | None) -> str:
    """Format a normalised detection cost (NDC), or None as a dash."""
    return "-" if ndc is None else f"{ndc:.4f}"
