"""Move a batch to the device in one transfer, which neither the host nor the network waits for."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from os2e.arrays import Array


class StagedBatch:
    """Arrays of one type, packed into one buffer on the host. For CUDA, its memory is pinned.

    Any thread may pack one. The thread that runs the network then takes it to the device.
    """

    def __init__(self, arrays: Sequence[Array], device: torch.device) -> None:
        self._shapes, self._device = [array.shape for array in arrays], device
        dtype = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype
        size = sum(array.size for array in arrays)
        self._buffer = torch.empty(size, dtype=dtype, pin_memory=device.type == "cuda")
        values, start = self._buffer.numpy(), 0
        for array in arrays:
            values[start : start + array.size].reshape(array.shape)[...] = array
            start += array.size

    def concatenated(self) -> Tensor:
        """The arrays on the device, joined along their first axis."""
        return self._uploaded().view(-1, *self._shapes[0][1:])

    def resized(self, size: tuple[int, int]) -> Tensor:
        """Photos of any shapes, resampled on the device: uint8 (photos, *size, 3).

        The filter is Pillow's bicubic, but for its rounding.
        """
        runs = [(len(list(alike)), *shape) for shape, alike in groupby(self._shapes)]
        parts = self._uploaded().split(
            [count * height * width * 3 for count, height, width, _ in runs]
        )
        in_floats = self._device.type != "cpu"  # only the CPU has a kernel for bytes
        resampled = []
        for part, shape in zip(parts, runs, strict=True):
            images = part.view(shape).permute(0, 3, 1, 2)
            if in_floats:
                images = images.to(torch.float32, memory_format=torch.contiguous_format)
            resampled.append(F.interpolate(images, size, mode="bicubic", antialias=True))
        batch = torch.cat(resampled)
        if in_floats:
            batch = batch.round_().clamp_(0, 255).to(torch.uint8, memory_format=torch.channels_last)
        return batch.permute(0, 2, 3, 1)

    def _uploaded(self) -> Tensor:
        if self._device.type != "cuda":
            return self._buffer.to(self._device)
        # On a stream of its own, the copy overlaps the kernels that are still queued.
        computing = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(copying := _copy_stream(computing.device)):
            values = self._buffer.to(computing.device, non_blocking=True)
        computing.wait_stream(copying)
        values.record_stream(computing)
        return values


def start_download(values: Tensor) -> Tensor:
    """A copy on the host, which may be read after `finish_downloads`."""
    return values.to("cpu", non_blocking=values.is_cuda)


def finish_downloads(device: torch.device) -> None:
    """Wait for the device. The thread sleeps, where CUDA's own wait would spin on a core."""
    if device.type == "cuda":
        (done := torch.cuda.Event(blocking=True)).record(torch.cuda.current_stream(device))
        done.synchronize()


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
