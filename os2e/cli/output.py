"""Print to the terminal so that users' text stays text."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def plain(text: str) -> str:
    """One line, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    print(plain(text))


def tell(text: str) -> None:
    """For people, not for pipes."""
    print(plain(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, text: int = 1) -> None:
    """The first `text` columns are set left, and the rest, being figures, right. Nothing is cut."""
    lines = [[plain(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            c + g if at < text else g + c for at, (c, g) in enumerate(zip(line, gaps, strict=True))
        ]
        print("  ".join(cells).rstrip())


def print_some(lines: Sequence[str], *, limit: int = 10) -> None:
    for line in lines[:limit]:
        say(f"  {line}")
    if len(lines) > limit:
        say(f"  and {len(lines) - limit} more (--json lists them all)")


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def cost(ndc: float | None) -> str:
    return "-" if ndc is None else f"{ndc:.4f}"
