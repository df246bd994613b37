"""Fill in a report's template, escaping all that goes into it."""

from pathlib import Path
from typing import NamedTuple

import jinja2

from os2e.features.filling import StoredItems


class Shown(NamedTuple):
    """One item of a gallery: a row of some stored items, and what is said under its thumbnail."""

    part: StoredItems
    row: int
    caption: str
    probability: float | None = None


def render(template: str, **values: object) -> str:
    """Render one of this folder's Jinja templates to HTML. An undefined variable is an error."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["percent"] = lambda share: "–" if share is None else f"{100 * share:.1f}"
    templates.filters["cost"] = lambda cost: "–" if cost is None else f"{cost:.3f}"
    return templates.get_template(template).render(**values)
