"""Progress reporting from long loops to a callback, such as a progress bar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Watcher = Callable[[int, int], None]
"""Called with the units of work done, and their total."""

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    """Send the progress of loops inside the block to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(done: int, total: int) -> None:
    """Tell the current watcher, if there is one, that `done` of `total` units are finished."""
    if watcher := _watcher.get():
        watcher(done, total)


def tracked(items: Sequence[T]) -> Iterator[T]:
    """Iterate, reporting after each item."""
    for done, item in enumerate(items, start=1):
        yield item
        report(done, len(items))


@contextmanager
def part(index: int, count: int) -> Iterator[None]:
    """Report the block's progress as that of part `index` of `count` equal parts."""
    outer = _watcher.get()

    def scaled(done: int, total: int) -> None:
        if outer:
            outer(index * total + done, count * total)

    with watched_by(scaled):
        yield
