"""Export a recogniser as one ONNX graph, from crops to probabilities."""

import contextlib
import io
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from os2e.inference.ensemble import Ensemble
from os2e.transfer.members import stream_of


class _Graph(nn.Module):
    """uint8 (photos, crops, side, side, 3) for each side in `sides` -> (photos, events)."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.fusion = ensemble.manifest.fusion
        engines = {name: ensemble.stream(name).engine for name in self.fusion.streams}
        networks = [
            engines[stream_of(member)].load_network(ensemble.folder / f"{member}.safetensors")
            for member in self.fusion.weights
        ]
        self.crop_px = [engine.crop_px for engine in engines.values()]
        shipped = self.fusion.places(ensemble.manifest.inference.views.all)
        seen = ([*map(shipped.index, ensemble.manifest.places(s, self.fusion))] for s in engines)
        self.views, self.places = len(shipped), [p if len(p) < len(shipped) else [] for p in seen]
        """For a stream that sees only some of the views, which."""
        self.sides = sorted(set(self.crop_px))
        self.frozen = nn.ModuleList(engine.frozen for engine in engines.values())
        self.tops = nn.ModuleList(top for top, _ in networks)
        self.heads = nn.ModuleList(head for _, head in networks)

    def forward(self, *crops: Tensor) -> Tensor:
        encoded = []
        for frozen, side, places in zip(self.frozen, self.crop_px, self.places, strict=True):
            own = crops[self.sides.index(side)]
            if places:
                own = own.unflatten(1, (self.views, -1))[:, places].flatten(1, 2)
            encoded.append(frozen(own.flatten(0, 1)))
        features: dict[nn.Module, Tensor] = {}
        scores = []
        for member, top, head in zip(self.fusion.weights, self.tops, self.heads, strict=True):
            if top not in features:
                features[top] = top(encoded[self.fusion.streams.index(stream_of(member))])
            per_crop = head(features[top]).softmax(dim=-1)
            scores.append(per_crop.unflatten(0, (crops[0].shape[0], -1)).mean(dim=1))
        members = torch.stack(scores, dim=-1).clamp(min=1e-30)
        weights = torch.tensor(list(self.fusion.weights.values()))
        if self.fusion.pooling == "arithmetic":
            logits = (members * weights).sum(dim=-1).log()
        else:
            logits = (members.log() * weights).sum(dim=-1)
        return (logits / self.fusion.temperature).softmax(dim=-1)


def export_onnx(bundle: Path, path: Path) -> None:
    """The graph takes `crops`, and gives `probabilities`.

    It takes any number a photo, or if streams differ in their views, those that ship, in order.
    """
    graph = _Graph(ensemble := Ensemble(bundle, torch.device("cpu"))).eval()
    by_view = any(graph.places)
    count = graph.views * ensemble.manifest.inference.views.grid**2 if by_view else 3
    examples = tuple(torch.zeros(2, count, s, s, 3, dtype=torch.uint8) for s in graph.sides)
    axes = {0: torch.export.Dim("photos")} | (
        {} if by_view else {1: torch.export.Dim("crops_per_photo")}
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            graph,
            examples,
            path,
            input_names=["crops", *(f"crops_{side}" for side in graph.sides[1:])],
            output_names=["probabilities"],
            dynamic_shapes=((axes,) * len(examples),),
            external_data=False,
        )
