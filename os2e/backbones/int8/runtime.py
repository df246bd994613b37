"""OpenVINO, loaded without its telemetry, and a graph of it as a torch layer."""

import sys
from functools import cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

_TELEMETRY = "openvino_telemetry"
_MAX_STREAMS = 4
"""Passes that run at once, sharing the threads. More would starve on a chunk of photos."""


@cache
def openvino() -> Any:
    """The library, which reports every import of it unless its telemetry package is hidden."""
    before = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        del sys.modules[_TELEMETRY]
        sys.modules.update({_TELEMETRY: before} if before else {})
    return openvino


class Compiled(nn.Module):
    """Runs a graph with one input, one bfloat16 output and a fixed batch size, on any batch.

    Every pass has the same shape, so no bit of an item's result depends on the items beside it.
    """

    def __init__(self, graph: Any) -> None:
        super().__init__()
        threads = torch.get_num_threads()
        options = {
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": str(min(threads, _MAX_STREAMS)),
            "ENABLE_CPU_PINNING": False,
        }
        compiled = openvino().Core().compile_model(graph, "CPU", options)
        self._requests = [compiled.create_infer_request() for _ in range(2 * _MAX_STREAMS)]
        self._batch, *self._shape = compiled.output().shape
        self._lock = Lock()

    def forward(self, inputs: Tensor) -> Tensor:
        """The graph's output for each input."""
        padding = inputs[:1].expand(-len(inputs) % self._batch, *inputs.shape[1:])
        passes = torch.cat([inputs, padding]).unflatten(0, (-1, self._batch)).numpy()
        outputs = torch.empty(len(passes), self._batch, *self._shape, dtype=torch.bfloat16)
        ov = openvino()
        with self._lock:
            try:
                for place, output in enumerate(outputs.view(torch.int16).numpy()):
                    (request := self._requests[place % len(self._requests)]).wait()
                    request.set_output_tensor(ov.Tensor(output, list(output.shape), ov.Type.bf16))
                    request.start_async(passes[place], share_inputs=True)
            finally:  # they write into `outputs`
                for request in self._requests:
                    request.wait()
        return outputs.flatten(0, 1)[: len(inputs)].float()
