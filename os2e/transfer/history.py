"""What fine-tuning leaves behind for the report."""

from os2e.records import Record

HISTORY = "history.json"
Curves = dict[str, list[tuple[int, float]]]
"""(step, loss) points of the "train", "auxiliary" and "val" losses."""


class History(Record):
    curves: Curves
    auxiliary_concepts: int
    """How many concepts the second head was trained on."""
