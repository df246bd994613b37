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
        self.sides = sorted(set(self.crop_px))
        self.frozen = nn.ModuleList(engine.frozen for engine in engines.values())
        self.tops = nn.ModuleList(top for top, _ in networks)
        self.heads = nn.ModuleList(head for _, head in networks)

    def forward(self, *crops: Tensor) -> Tensor:
        own = (crops[self.sides.index(side)].flatten(0, 1) for side in self.crop_px)
        encoded = [frozen(pixels) for frozen, pixels in zip(self.frozen, own, strict=True)]
        features: dict[nn.Module, Tensor] = {}
        scores = []
        for member, top, head in zip(self.fusion.weights, self.tops, self.heads, strict=True):
            if top not in features:
                features[top] = top(encoded[self.fusion.streams.index(stream_of(member))])
            per_crop = head(features[top]).softmax(dim=-1)
            scores.append(per_crop.unflatten(0, (-1, crops[0].shape[1])).mean(dim=1))
        members = torch.stack(scores, dim=-1).clamp(min=1e-30)
        weights = torch.tensor(list(self.fusion.weights.values()))
        if self.fusion.pooling == "arithmetic":
            logits = (members * weights).sum(dim=-1).log()
        else:
            logits = (members.log() * weights).sum(dim=-1)
        return (logits / self.fusion.temperature).softmax(dim=-1)


def export_onnx(bundle: Path, path: Path) -> None:
    """The graph takes `crops`, any number a photo, and gives `probabilities`."""
    graph = _Graph(Ensemble(bundle, torch.device("cpu"))).eval()
    examples = tuple(torch.zeros(2, 3, side, side, 3, dtype=torch.uint8) for side in graph.sides)
    axes = {0: torch.export.Dim("photos"), 1: torch.export.Dim("crops_per_photo")}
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
