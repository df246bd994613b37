"""Build a source network of any kind, and keep it in one form that needs no download."""

import json
import pickle
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from os2e.data.cells import text_of
from os2e.errors import UserError
from os2e.networks.card import CARD, WEIGHTS, SourceCard, plain_words
from os2e.networks.files import source_files, source_licence
from os2e.networks.heads import Head
from os2e.networks.settings import SourceSettings
from os2e.networks.tensors import load_modules, save_modules

Files = dict[str, Path]


@dataclass(frozen=True)
class Source:
    card: SourceCard
    network: Any
    """A timm model whose output is its features."""
    head: Head

    def save(self, folder: Path) -> None:
        self.card.save(folder / CARD)
        save_modules(folder / WEIGHTS, network=self.network, head=self.head)

    @classmethod
    def load(cls, folder: Path) -> "Source":
        card, states = SourceCard.load(folder / CARD), load_modules(folder / WEIGHTS)
        network = _without_weights(card.architecture, card.arguments)
        if not card.reads_text:
            network.reset_classifier(0)
        network.load_state_dict(states["network"], assign=True)
        return cls(card, network.eval(), Head.stored(states["head"]))


def build_source(settings: SourceSettings, more_names: Sequence[str] = ()) -> Source:
    """Load a source network from its original files. `more_names` join a vocabulary."""
    return _BUILDERS[settings.kind](settings, source_files(settings), more_names)


def _classifier(settings: SourceSettings, files: Files, more_names: Sequence[str]) -> Source:
    config = json.loads(files["config"].read_bytes()) if "config" in files else {}
    ids, names = _listed_classes(settings, files) if "classes" in files else _own_classes(config)
    architecture = config.get("architecture", settings.model)
    arguments = {**config.get("model_args", {}), "num_classes": len(names)}
    try:
        network = _without_weights(architecture, arguments)
        network.load_state_dict(_state_in(files["weights"]), assign=True)
    except RuntimeError as error:
        raise UserError(
            f"{settings.checkpoint or settings.model} does not fit {architecture} with "
            f"{len(names)} classes ({' '.join(str(error).split())[:300]})"
        ) from error
    linear = network.float().get_classifier()
    if not isinstance(linear, nn.Linear):
        raise UserError(f"{architecture} does not end in one linear layer; choose another model")
    head = Head(
        linear.weight, torch.zeros(len(names)) if linear.bias is None else linear.bias, unit=False
    )
    network.reset_classifier(0)
    preprocessing = config.get("pretrained_cfg", network.pretrained_cfg)
    card = SourceCard(
        origin=Path(settings.checkpoint).name if settings.checkpoint else settings.model,
        licence=source_licence(settings),
        architecture=architecture,
        arguments=arguments,
        mean=preprocessing["mean"],
        std=preprocessing["std"],
        concepts=names,
        concept_ids=ids,
    )
    return Source(card, network.eval(), head)


def _vocabulary(settings: SourceSettings, files: Files, more_names: Sequence[str]) -> Source:
    from os2e.networks.text import TextTower

    config = json.loads(files["config"].read_bytes())
    architecture, arguments = _image_tower(config["model_cfg"], settings.model)
    network = _without_weights(architecture, arguments)
    convert = timm.models.vision_transformer.checkpoint_filter_fn
    network.load_state_dict(convert(load_file(files["weights"]), network), assign=True)
    listed = _listed_classes(settings, files)[1]
    names = list(dict.fromkeys(plain_words(name) for name in (*listed, *more_names)))
    weight = TextTower(files).classifier([[settings.prompt.replace("{}", n)] for n in names])
    card = SourceCard(
        origin=settings.model,
        licence=source_licence(settings),
        architecture=architecture,
        arguments=arguments,
        mean=config["preprocess_cfg"]["mean"],
        std=config["preprocess_cfg"]["std"],
        concepts=names,
        concept_ids=[],
        reads_text=True,
    )
    return Source(card, network.float().eval(), Head(weight, torch.zeros(len(names)), unit=True))


_BUILDERS: dict[str, Callable[[SourceSettings, Files, Sequence[str]], Source]] = {
    "timm": _classifier,
    "places365": _classifier,
    "vocabulary": _vocabulary,
}


def _without_weights(architecture: str, arguments: dict[str, Any]) -> Any:
    """A timm model to be filled from a state dict, skipping its random start where possible."""
    if not timm.is_model(architecture):  # which also keeps a card from naming a download
        raise UserError(f'timm has no architecture "{architecture}"')
    with torch.device("meta"):
        network = timm.create_model(architecture, **arguments)
    stored = network.state_dict().keys()
    if all(name in stored for name, _ in network.named_buffers()):
        return network
    return timm.create_model(architecture, **arguments)  # it computes buffers of its own


def _image_tower(model: dict[str, Any], name: str) -> tuple[str, dict[str, Any]]:
    """The timm architecture and arguments that equal an open_clip model's image tower."""
    vision = model["vision_cfg"]
    if architecture := vision.get("timm_model_name"):
        if "vit" in architecture and vision.get("timm_proj") == "none":
            return architecture, {"num_classes": 0, "img_size": vision["image_size"]}
    elif isinstance(vision["layers"], int):
        return f"vit_base_patch32_clip_{'quickgelu_' if model.get('quick_gelu') else ''}224", {
            "img_size": vision["image_size"],
            "patch_size": vision["patch_size"],
            "embed_dim": vision["width"],
            "depth": vision["layers"],
            "num_heads": vision["width"] // vision.get("head_width", 64),
            "mlp_ratio": vision.get("mlp_ratio", 4.0),
            "num_classes": model["embed_dim"],
        }
    raise UserError(f"{name}: only CLIP and SigLIP models with a ViT image tower are supported")


def _state_in(checkpoint: Path) -> dict[str, torch.Tensor]:
    try:
        if checkpoint.suffix == ".safetensors":
            state = load_file(checkpoint)
        else:
            state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, EOFError) as error:
        raise UserError(f"{checkpoint}: not a checkpoint of plain tensors") from error
    weights: Any = state.get("state_dict", state)
    return {name.removeprefix("module."): tensor for name, tensor in weights.items()}


def _listed_classes(settings: SourceSettings, files: Files) -> tuple[list[str], list[str]]:
    """The ids and the names in a list of classes."""
    lines = [line.strip() for line in text_of(str(files["classes"])).splitlines() if line.strip()]
    if len(lines) < 2:
        raise UserError(f"{settings.classes}: expected at least two names, one a line")
    if settings.kind != "places365":
        return lines, lines
    matches = [re.fullmatch(r"/\w/(\S+)\s+(\d+)", line) for line in lines]
    if not all(matches):
        raise UserError(
            f'{settings.classes}: expected lines like "/a/apartment_building/outdoor 8"'
        )
    ids = [match[1] for match in sorted(filter(None, matches), key=lambda match: int(match[2]))]
    return ids, [plain_words(name) for name in ids]


def _own_classes(config: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The ids and the names of the classes that a hub model was trained on."""
    if names := config.get("label_names"):
        return names, names
    if not config.get("num_classes"):
        raise UserError(
            f"{config.get('architecture')} has no classifier to give concepts; choose a model that "
            "was trained on classes, such as resnet18.a1_in1k"
        )
    subset = timm.data.infer_imagenet_subset({"num_classes": config["num_classes"]})
    if subset is None:
        raise UserError(f"{config['architecture']} does not name its classes; give source.classes")
    imagenet = timm.data.ImageNetInfo(subset)
    ids = imagenet.label_names()
    return ids, [imagenet.label_name_to_description(wnid).split(",")[0] for wnid in ids]
