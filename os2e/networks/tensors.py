"""Save and load modules as safetensors."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn


def save_modules(path: Path, **modules: nn.Module) -> None:
    """Write the modules' states to one file, each under its keyword."""
    state = nn.ModuleDict(modules).state_dict()
    save_file({name: _compact(tensor) for name, tensor in state.items()}, path)


def load_modules(path: Path) -> dict[str, dict[str, Tensor]]:
    """The states that `save_modules` wrote, by keyword."""
    states: dict[str, dict[str, Tensor]] = {}
    for name, tensor in load_file(path).items():
        module, _, key = name.partition(".")
        states.setdefault(module, {})[key] = (
            tensor.float() if tensor.is_floating_point() else tensor
        )
    return states


def _compact(tensor: Tensor) -> Tensor:
    """Half precision where that loses nothing, as with CLIP's weights."""
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and torch.equal(half := tensor.half(), tensor):
        tensor = half
    return tensor.clone(memory_format=torch.contiguous_format)  # no two names may share memory
