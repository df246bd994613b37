"""Threads: how many, a `map` that keeps its order and bounds its memory, and a limit on NumPy's."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """OMP_NUM_THREADS, as in a pod whose node has many more; else the CPUs this process may use."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        return int(outermost)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1  # macOS


THREADS = min(usable_cores(), 16)
"""The size of every pool that computes. Each thread may hold a full-size photo, hence the cap."""
DOWNLOADS = min(4 * THREADS, 16)
"""The size of a pool that waits for files. What it computes takes one of THREADS slots."""


def ahead(
    work: Callable[[T], R], items: Iterable[T], *, depth: int = 0, threads: int = THREADS
) -> Iterator[R]:
    """Like `map`, but prefetches results on threads. Faster only if `work` releases the GIL.

    It works at most `depth` items ahead of the caller, by default two a thread.
    """
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > (depth or 2 * threads):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:  # Ctrl-C must not wait for a thread that is waiting for a server
        pool.shutdown(wait=False, cancel_futures=True)


def one_blas_thread() -> AbstractContextManager[object]:
    """For small products in NumPy. Its idle threads spin, and slow the networks by a sixth."""
    limited: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limited


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, and then of those that are left."""
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk
