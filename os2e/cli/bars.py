"""One line of progress a stage, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from os2e import progress

_LOG_EVERY_SECONDS = 30
_BAR_CELLS = 20


class Bars:
    """Progress bars on a terminal. In a log, a line every 30 seconds and when a stage ends."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._live = Progress(
            TextColumn("{task.description:<11}"),
            BarColumn(bar_width=_BAR_CELLS),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._bars: dict[str, TaskID] = {}
        self._started: dict[str, float] = {}
        self._logged = time.monotonic()

    @contextmanager
    def shown(self) -> Iterator["Bars"]:
        """Display the bars while the block runs."""
        try:
            if self._console.is_terminal:
                self._live.start()
            yield self
        finally:
            if self._console.is_terminal:
                self._live.stop()

    @contextmanager
    def single(self, stage: str) -> Iterator[None]:
        """Show one bar, named `stage`, while the block runs."""
        self.add(stage)
        with self.shown(), self.working(stage, quiet=True):
            yield

    def add(self, stage: str, *, reused: bool = False) -> None:
        """Add a stage's bar. A `reused` stage is shown as complete at once."""
        self._bars[stage] = self._live.add_task(stage, total=1, status="")
        if reused:
            self._show(stage, 1, "reused", log=True)

    @contextmanager
    def working(
        self, stage: str, index: int = 0, count: int = 1, detail: str = "", *, quiet: bool = False
    ) -> Iterator[None]:
        """Show the block's progress as part `index` of the stage's `count` equal parts.

        With `quiet`, the end of the stage is not logged.
        """
        started = self._started.setdefault(stage, time.monotonic())
        if index == 0:
            self._logged = started
        furthest = 0.0

        def advance(done: int, total: int) -> None:
            nonlocal furthest
            furthest = max(furthest, done / total)
            share, now = (index + furthest) / count, time.monotonic()
            left = f"{_clock((now - started) * (1 - share) / share)} left" if share else "starting"
            due = now - self._logged > _LOG_EVERY_SECONDS
            self._show(stage, share, f"{share:4.0%}  {left}  {detail}", log=due)

        advance(0, 1)
        with progress.watched_by(advance):
            yield
        if index + 1 == count:
            self._show(stage, 1, f"done in {_clock(time.monotonic() - started)}", log=not quiet)

    def _show(self, stage: str, share: float, status: str, *, log: bool) -> None:
        self._live.update(self._bars[stage], completed=share, status=status)
        if log and not self._console.is_terminal:
            self._console.print(
                f"{stage:<11} [{'#' * int(share * _BAR_CELLS):<{_BAR_CELLS}}] {status}"
            )
            self._logged = time.monotonic()


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
