"""Save and load modules as safetensors."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from os2e.errors import UserError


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


def read_checkpoint(checkpoint: Path) -> dict[str, Tensor]:
    """The state dict in a safetensors or torch file. No code in the file is run."""
    try:
        if checkpoint.suffix == ".safetensors":
            state = load_file(checkpoint)
        else:
            state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, EOFError) as error:
        raise UserError(f"{checkpoint}: not a checkpoint of plain tensors") from error
    weights: Any = state.get("state_dict", state)
    return {name.removeprefix("module."): tensor for name, tensor in weights.items()}


def _compact(tensor: Tensor) -> Tensor:
    """Half precision where that loses nothing, as with CLIP's weights."""
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and torch.equal(half := tensor.half(), tensor):
        tensor = half
    return tensor.clone(memory_format=torch.contiguous_format)  # no two names may share memory
