"""Export a recogniser as one ONNX graph, from crops to probabilities."""

import contextlib
import io
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from os2e.inference.ensemble import Ensemble
from os2e.inference.members import stream_of
from os2e.inference.settings import CROP


class _Graph(nn.Module):
    """uint8 (photos, crops, 224, 224, 3) -> probabilities (photos, events)."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.fusion = ensemble.manifest.fusion
        engines = {name: ensemble.stream(name).engine for name in self.fusion.streams}
        networks = [
            engines[stream_of(member)].load_network(ensemble.folder / f"{member}.safetensors")
            for member in self.fusion.weights
        ]
        self.frozen = nn.ModuleList(engine.frozen for engine in engines.values())
        self.tops = nn.ModuleList(top for top, _ in networks)
        self.heads = nn.ModuleList(head for _, head in networks)

    def forward(self, crops: Tensor) -> Tensor:
        encoded = [frozen(crops.flatten(0, 1)) for frozen in self.frozen]
        features: dict[nn.Module, Tensor] = {}
        scores = []
        for member, top, head in zip(self.fusion.weights, self.tops, self.heads, strict=True):
            if top not in features:
                features[top] = top(encoded[self.fusion.streams.index(stream_of(member))])
            per_crop = head(features[top]).softmax(dim=-1)
            scores.append(per_crop.unflatten(0, (-1, crops.shape[1])).mean(dim=1))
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
    example = torch.zeros(2, 3, CROP, CROP, 3, dtype=torch.uint8)
    axes = {0: torch.export.Dim("photos"), 1: torch.export.Dim("crops_per_photo")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            graph,
            (example,),
            path,
            input_names=["crops"],
            output_names=["probabilities"],
            dynamic_shapes=(axes,),
            external_data=False,
        )
