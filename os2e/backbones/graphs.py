"""Split any timm model between two of its blocks, by tracing the code that joins them.

timm's `group_matcher` says which weights form a block. The blocks themselves stay ordinary modules.
"""

from itertools import pairwise
from typing import Any

import timm
import torch
from torch import Tensor, fx, nn

from os2e.errors import UserError

Values = dict[fx.Node, tuple[Any, Any]]
"""What each node of a graph gave for a batch of one image, and for a batch of two others."""


@torch.no_grad()
def split(network: Any, last_blocks: int, examples: Tensor) -> list[nn.Module]:
    """Three layers that together equal `network`: its start, its last blocks, and its head.

    One tensor passes from each to the next, so blocks that exchange more than that count as one.
    `examples` are three different inputs, (3, 3, height, width), of the size it will be given.
    """
    root, tracer = _Marked(network), _BlockTracer(network)
    try:
        nodes = list((graph := tracer.trace(root)).nodes)
        runs = [fx.Interpreter(root, garbage_collect_values=False, graph=graph) for _ in range(2)]
        for run, batch in zip(runs, examples.split([1, 2]), strict=True):
            run.run(batch)
    except Exception as error:  # whatever the model's own code makes of symbolic inputs
        raise UserError(
            f"{type(network).__name__} cannot be trained in part ({error}); "
            "set the stream's trained_blocks to all"
        ) from error
    values = {node: (runs[0].env[node], runs[1].env[node]) for node in nodes}

    starts, block = [1], None
    for place, node in enumerate(nodes):
        module = root.get_submodule(str(node.target)) if node.op == "call_module" else None
        blocks = tracer.blocks_of(module, matrices_only=True) if module is not None else set()
        if (module is root.mark or (blocks and blocks != block)) and _inlet(nodes[place:], values):
            starts.append(place)
        block = blocks or block
        if module is root.mark:
            break
    body, head = starts[max(len(starts) - 1 - last_blocks, 0)], starts[-1]
    ends = [1, body, head, len(nodes) - 1]
    return [_layer(root, nodes[a:], b - a, values) for a, b in pairwise(ends)]


def _inlet(rest: list[fx.Node], values: Values) -> fx.Node | None:
    """The one batch of activations that the rest of a graph needs, if it needs no other."""
    needed = {used for node in rest for used in node.all_input_nodes} - set(rest)
    varying = [n for n in needed if not (_is_same(*values[n]) or _is_batch_size(*values[n]))]
    if len(varying) != 1 or not isinstance(values[varying[0]][0], Tensor):
        return None
    return varying[0] if _is_batch_size(*map(len, values[varying[0]])) else None


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor):
        return torch.equal(one, other)
    parts = one if isinstance(one, tuple | list) else [one]
    return all(isinstance(part, int | float | None) for part in parts) and bool(one == other)


def _is_batch_size(one: Any, other: Any) -> bool:
    return isinstance(one, int) and (one, other) == (1, 2)


def _layer(root: nn.Module, rest: list[fx.Node], count: int, values: Values) -> nn.Module:
    """The first `count` of these nodes, with what they need from earlier ones built in."""
    graph = fx.Graph()
    copies = {_inlet(rest, values): (inputs := graph.placeholder("inputs"))}

    def copy_of(node: Any) -> Any:
        if node in copies:
            return copies[node]
        if _is_batch_size(*values[node]):
            return graph.call_method("size", (inputs, 0))
        if not isinstance(value := values[node][0], Tensor):
            return tuple(value) if isinstance(value, torch.Size) else value
        root.add_module(name := f"constant_{node.name}", _Constant(value))
        return graph.call_module(name)

    for node in rest[:count]:
        copies[node] = graph.node_copy(node, copy_of)
    graph.output(copies[_inlet(rest[count:], values)])
    return fx.GraphModule(root, graph)


class _Marked(nn.Module):
    """A timm model, with a layer that marks where its head begins."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network: Any = network
        self.mark = nn.Identity()

    def forward(self, images: Tensor) -> Any:
        return self.network.forward_head(self.mark(self.network.forward_features(images)))


class _BlockTracer(fx.Tracer):
    """Looks only into modules that hold more than one block."""

    def __init__(self, network: Any) -> None:
        super().__init__(autowrap_functions=tuple(timm.models.get_notrace_functions()))
        matcher = network.group_matcher() if hasattr(network, "group_matcher") else _numbers_in
        groups = timm.models.group_parameters(network, matcher, reverse=True)
        self._blocks = {weight: groups[name] for name, weight in network.named_parameters()}

    def blocks_of(self, module: nn.Module, *, matrices_only: bool = False) -> set[int]:
        return {self._blocks[w] for w in module.parameters() if w.ndim > 1 or not matrices_only}

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return len(self.blocks_of(module)) <= 1 or timm.models.is_notrace_module(type(module))


def _numbers_in(name: str) -> list[int]:
    """A weight's stage and block, for the few models that do not group their own."""
    return [int(part) for part in name.split(".") if part.isdigit()][:2] or [-1]


class _Constant(nn.Module):
    """A tensor that is neither trained nor stored, such as a rotary position embedding."""

    value: Tensor

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.register_buffer("value", value.detach(), persistent=False)

    def forward(self) -> Tensor:
        return self.value
