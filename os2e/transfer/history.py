"""The record of a fine-tuning run that the report shows."""

from os2e.records import Record

HISTORY = "history.json"
Curves = dict[str, list[tuple[int, float]]]
"""(step, loss) points of the "train", "auxiliary" and "val" losses."""


class History(Record):
    """One member's loss curves, and the size of its auxiliary task."""

    curves: Curves
    auxiliary_concepts: int
    """How many concepts the second head was trained on."""
    stopped: bool = False
    """Whether it failed its trial, and so was fitted only once."""
