"""Choose the device, and the precision that it is good at."""

import torch

from os2e.errors import UserError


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
    dtype = low_precision(device)
    return torch.autocast(device.type, dtype, enabled=enabled and dtype is not None)


def crops_per_pass(device: torch.device) -> int:
    """How many 224-pixel crops to push through a network at once."""
    return {"cuda": 256, "mps": 64}.get(device.type, 32)
