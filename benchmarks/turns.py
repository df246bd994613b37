"""Let contenders take turns at the same work, each in a process of its own."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

Contender = Callable[[], Callable[[Any], list]]
"""Gets ready, which is not timed, and returns what does one share of the work."""
_work: Callable[[Any], list]


class Result(NamedTuple):
    seconds: list[float]
    """For each share."""
    answers: list
    peak_mb: float


def take_turns(contenders: dict[str, Contender], shares: Sequence[Any]) -> dict[str, Result]:
    """Contenders import their own libraries, so that each one's peak memory is its own."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in contenders}
        for name, contender in contenders.items():
            pools[name].submit(_get_ready, contender).result()
        turns = [{n: pool.submit(_timed, s).result() for n, pool in pools.items()} for s in shares]
        return {
            name: Result(
                [turn[name][0] for turn in turns],
                [answer for turn in turns for answer in turn[name][1]],
                pool.submit(peak_mb).result(),
            )
            for name, pool in pools.items()
        }


def show(
    title: str, results: dict[str, Result], items: int, quality: Callable[[list], str]
) -> None:
    """The last contender is the peer."""
    print(f"\n{title}")
    peer = list(results.values())[-1]
    for name, result in results.items():
        ratios = (theirs / ours for ours, theirs in zip(result.seconds, peer.seconds, strict=True))
        print(
            f"  {name:28} {statistics.median(ratios):5.1f}×  {items / sum(result.seconds):7.2f}/s"
            f"  {sum(result.seconds):6.1f} s  {result.peak_mb:5.0f} MB  {quality(result.answers)}",
            flush=True,
        )


def peak_mb() -> float:
    """Of this process, or of the largest that it has started."""
    who = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(each).ru_maxrss for each in who)
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def _get_ready(contender: Contender) -> None:
    global _work
    _work = contender()


def _timed(share: Any) -> tuple[float, list]:
    start = time.perf_counter()
    answers = _work(share)
    return time.perf_counter() - start, answers
