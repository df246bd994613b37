"""Choose the device, the precision that it is good at, and how much to give it at once."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any, TypeVar

import torch

from os2e.environment import positive_number
from os2e.errors import UserError

T = TypeVar("T")
_CROPS_PER_PASS = "OS2E_CROPS_PER_PASS"


def pick_device(name: str) -> torch.device:
    """The named device; for "auto", CUDA, else MPS, else the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    usable = [kind for kind, found in present.items() if found]
    if name != "auto" and name not in usable:
        raise UserError(f'the device "{name}" is not available here; use {" or ".join(usable)}')
    return torch.device(usable[0] if name == "auto" else name)


def low_precision(device: torch.device) -> torch.dtype | None:
    """The type to autocast to. The CPU stays in float32, so that its results repeat exactly."""
    if device.type == "cpu":
        return None
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native_bf16 else torch.float16


def mixed_precision(device: torch.device) -> torch.autocast:
    """A context in which the device computes in its `low_precision`, if it has one."""
    dtype = low_precision(device)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


class _WithoutTf32:
    """Turns TF32 off while any thread is inside, and then gives the process its settings back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        # cuDNN uses TF32 by default, and cuBLAS if the user's own code asked for it. A level that
        # inherits its setting is left alone, as once it is set it inherits no more.
        backends: Any = torch.backends
        with self._lock:
            for level in (backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul):
                if (before := level.fp32_precision) != "ieee":
                    self._restore.callback(setattr, level, "fp32_precision", before)
                    level.fp32_precision = "ieee"
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore.close()


_WITHOUT_TF32 = _WithoutTf32()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """A context in which the device computes in float32, with all 24 bits of its significand."""
    with torch.autocast(device.type, enabled=False), _WITHOUT_TF32:
        yield


def crops_per_pass(device: torch.device) -> int:
    """How many 224-pixel crops to push through a network at once."""
    return positive_number(_CROPS_PER_PASS, {"cuda": 256, "mps": 64}.get(device.type, 32))


def photos_ahead(device: torch.device) -> int:
    """The `depth` to decode at: a GPU's next batch is made while it runs this one.

    On the CPU, decoding would only take cores from the network.
    """
    return 0 if device.type == "cpu" else crops_per_pass(device)


def within_memory(work: Callable[[], T], device: torch.device) -> T:
    """Do repeatable `work`, halving `crops_per_pass` whenever the GPU runs out of memory."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            # MPS has no class of error for it, nor have cuBLAS and cuDNN for their own memory.
            if "out of memory" not in str(error) and "ALLOC_FAILED" not in str(error):
                raise
        if (crops := crops_per_pass(device)) == 1:
            raise UserError(
                "the GPU ran out of memory on a single photo; free it, choose a smaller network "
                "or fewer trained_blocks, or use the device cpu"
            )
        os.environ[_CROPS_PER_PASS] = str(crops // 2)  # which DDP's ranks inherit
        gc.collect()
