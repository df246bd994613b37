"""Run one function in several processes of this machine, joined as a torch process group."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessRaisedException, spawn

from os2e import progress
from os2e.errors import UserError


def rank_and_count() -> tuple[int, int]:
    """This process's rank and the world size, or (0, 1) outside a process group."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def agreed(decision: bool) -> bool:
    """The first rank's decision, on every rank."""
    decisions = [decision]
    if dist.is_initialized():
        dist.broadcast_object_list(decisions)
    return decisions[0]


def in_ranks(work: Callable[[], None], count: int, device: torch.device) -> None:
    """Call the picklable `work` in `count` processes, on a GPU each. One failure ends them all."""
    if count == 1:
        work()
        return
    available = {"cuda": torch.cuda.device_count(), "cpu": count}.get(device.type, 1)
    if count > available:
        raise UserError(f"OS2E_RANKS asks for {count} GPUs, and there are {available}")
    messages = multiprocessing.get_context("spawn").SimpleQueue()
    with TemporaryDirectory() as scratch:
        arguments = (count, device, Path(scratch, "group"), messages, work)
        ranks = spawn(_rank, arguments, count, join=False, daemon=True)
        try:
            while not ranks.join(timeout=0.2):
                _relay(messages)
        except ProcessRaisedException:
            _relay(messages)
            raise
        finally:
            for process in ranks.processes:
                process.kill()
                process.join()


def _relay(messages: Any) -> None:
    while not messages.empty():
        if isinstance(message := messages.get(), Exception):
            raise message
        progress.report(*message)


def _rank(
    rank: int,
    count: int,
    device: torch.device,
    meeting: Path,
    messages: Any,
    work: Callable[[], None],
) -> None:
    # torch sends SIGINT when the parent dies; Python's handler would wait for a blocked collective.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for library in ("GLOO", "NCCL"):  # the ranks' ports have no sign-in
        os.environ[f"{library}_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(max(1, torch.get_num_threads() // count))
    if device.type == "cuda":
        torch.cuda.set_device(rank)
    backend = dist.get_default_backend_for_device(device)
    dist.init_process_group(backend, f"file://{meeting}", world_size=count, rank=rank)
    try:
        with progress.watched_by(None if rank else lambda *done: messages.put(done)):
            work()
    except (UserError, OSError, torch.OutOfMemoryError) as error:
        messages.put(error)
        raise
    dist.destroy_process_group()
