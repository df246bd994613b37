"""Choose the device, the precision that it is good at, and how much to give it at once."""

import gc
import os
from collections.abc import Callable
from typing import TypeVar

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


def mixed_precision(device: torch.device, *, enabled: bool = True) -> torch.autocast:
    """A context in which the device computes in its `low_precision`, if it has one."""
    dtype = low_precision(device)
    return torch.autocast(device.type, dtype, enabled=enabled and dtype is not None)


def crops_per_pass(device: torch.device) -> int:
    """How many 224-pixel crops to push through a network at once."""
    return positive_number(_CROPS_PER_PASS, {"cuda": 256, "mps": 64}.get(device.type, 32))


def within_memory(work: Callable[[], T], device: torch.device) -> T:
    """Do repeatable `work`, halving `crops_per_pass` whenever the GPU runs out of memory."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            if "out of memory" not in str(error):  # MPS has no class of error for it
                raise
        if (crops := crops_per_pass(device)) == 1:
            raise UserError(
                "the GPU ran out of memory on a single photo; free it, choose a smaller network "
                "or fewer trained_blocks, or use the device cpu"
            )
        os.environ[_CROPS_PER_PASS] = str(crops // 2)  # which DDP's ranks inherit
        gc.collect()
