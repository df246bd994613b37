"""Build a source network of any kind, and keep it in one form that needs no download."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from os2e.backbones import towers
from os2e.backbones.card import CARD, WEIGHTS, WORDS, SourceCard, plain_words
from os2e.backbones.files import (
    IMAGENET_CLASS_COUNTS,
    listed_names,
    read_config,
    reads_text,
    source_files,
    source_licence,
)
from os2e.backbones.heads import Head
from os2e.backbones.settings import SourceSettings
from os2e.backbones.tensors import load_modules, read_checkpoint, save_modules
from os2e.backbones.vocabulary import TextClassifier, everyday_words, imagenet_classes
from os2e.errors import UserError

Files = dict[str, Path]


@dataclass(frozen=True)
class Source:
    """A pretrained network, split into its features and the head that scores its concepts."""

    card: SourceCard
    network: Any
    """A timm model whose output is its features."""
    head: Head
    """Its weight is (concepts, features), even where there are no concepts."""
    words: Callable[[], Tensor] | None = None
    """In a source just built with a text tower, what makes its classifier of `everyday_words`."""

    def save(self, folder: Path) -> None:
        """Write the card and the weights into an existing folder."""
        self.card.save(folder / CARD)
        save_modules(folder / WEIGHTS, network=self.network, head=self.head)
        if self.words:
            save_file({"words": self.words().half()}, folder / WORDS)

    @classmethod
    def load(cls, folder: Path) -> "Source":
        """Read what `save` wrote. It needs timm, but neither open_clip nor a download."""
        card, states = SourceCard.load(folder / CARD), load_modules(folder / WEIGHTS)
        network = _without_weights(card)
        if not card.reads_text:
            _remove_classifier(network)
        network.load_state_dict(states["network"], assign=True)
        return cls(card, network.eval(), Head.stored(states["head"]))


def build_source(settings: SourceSettings, more_names: Sequence[str] = ()) -> Source:
    """Load a source network from its original files. `more_names` join a vocabulary."""
    config = read_config(files := source_files(settings))
    if "model_cfg" in config:
        card = _open_clip_card(settings, files, config, more_names)
    else:
        card = _timm_card(settings, files, config)
    state = read_checkpoint(files["weights"])
    text = TextClassifier(files) if card.reads_text else None
    try:
        network = _without_weights(card)
        if "model_cfg" in config:
            state = towers.timm_state(state, network)
        if settings.input_size_px and "img_size" in card.arguments:  # resample the positions
            family = sys.modules[type(network).__module__]
            state = getattr(family, "checkpoint_filter_fn", lambda same, _: same)(state, network)
        network.load_state_dict(state, assign=True)
        head, flops = _take_head(network.float().eval(), card, text, settings.prompt)
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"{settings.checkpoint or settings.model} does not fit {card.architecture} with "
            f"{card.arguments.get('num_classes', 0)} classes at {card.input_size_px} pixels "
            f"({' '.join(str(error).split())[:300]})"
        ) from error
    card = card.model_copy(
        update={"flops": flops, "built_in_words": bool(text and text.is_built_in)}
    )
    return Source(
        card, network.eval(), head, (lambda: text.of_names(everyday_words())) if text else None
    )


def _timm_card(settings: SourceSettings, files: Files, config: dict[str, Any]) -> SourceCard:
    ids, names = _listed_classes(settings, files) if "classes" in files else _own_classes(config)
    architecture = config.get("architecture", settings.model)
    inputs = _defaults(architecture).to_dict() | config.get("pretrained_cfg", {})
    classes = len(names) or config.get("num_classes", 0)
    arguments = {**config.get("model_args", {}), "num_classes": classes}
    size = timm.layers.to_2tuple(arguments.get("img_size", inputs["input_size"][-1]))[0]
    return _card(settings, architecture, arguments, size, inputs, concepts=names, concept_ids=ids)


def _open_clip_card(
    settings: SourceSettings, files: Files, config: dict[str, Any], more_names: Sequence[str]
) -> SourceCard:
    architecture, arguments, projection = towers.timm_equal(config["model_cfg"], settings.model)
    size = timm.layers.to_2tuple(config["model_cfg"]["vision_cfg"].get("image_size", 224))[0]
    inputs = {"mean": timm.data.OPENAI_CLIP_MEAN, "std": timm.data.OPENAI_CLIP_STD}
    ids, names = _vocabulary(settings, files, more_names) if reads_text(config) else ([], [])
    return _card(
        settings,
        architecture,
        arguments,
        size,
        inputs | config.get("preprocess_cfg", {}),
        concepts=names,
        concept_ids=ids,
        reads_text=bool(names),
        projection=projection,
    )


def _vocabulary(
    settings: SourceSettings, files: Files, more_names: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The ids of its first concepts, if they have any, and the names of them all."""
    if "classes" in files:
        listed = [*_listed_classes(settings, files)[1], *more_names]
        return [], list(dict.fromkeys(map(plain_words, listed)))
    ids, names = imagenet_classes()
    names, known = [*map(plain_words, names)], {*ids, *map(plain_words, names)}
    return ids, names + [n for n in dict.fromkeys(map(plain_words, more_names)) if n not in known]


def _card(
    settings: SourceSettings,
    architecture: str,
    arguments: dict[str, Any],
    own_size_px: int,
    inputs: dict[str, Any],
    **fields: Any,
) -> SourceCard:
    size = settings.input_size_px or own_size_px
    if "img_size" in arguments or _defaults(architecture).fixed_input_size:
        arguments = arguments | {"img_size": size}
    return SourceCard(
        origin=Path(settings.checkpoint).name if settings.checkpoint else settings.model,
        licence=source_licence(settings),
        architecture=architecture,
        arguments=arguments,
        mean=inputs["mean"],
        std=inputs["std"],
        input_size_px=size,
        **fields,
    )


def _defaults(architecture: str) -> Any:
    """timm's record of how an architecture is fed."""
    if not timm.is_model(architecture):  # which also keeps a card from naming a download
        raise UserError(f'timm has no architecture "{architecture}"')
    return timm.get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()


def _without_weights(card: SourceCard) -> Any:
    """A timm model to be filled from a state dict, skipping its random start where possible."""
    _defaults(card.architecture)
    with torch.device("meta"):
        network: Any = timm.create_model(card.architecture, **card.arguments)
    stored = network.state_dict().keys()
    if not all(name in stored for name, _ in network.named_buffers()):  # it computes its own
        network = timm.create_model(card.architecture, **card.arguments)
    if card.projection:
        towers.add_projection(network, card.projection)
    return network


@torch.no_grad()
def _take_head(
    network: Any, card: SourceCard, text: TextClassifier | None, prompt: str
) -> tuple[Head, int]:
    """The concept head, and a crop's FLOPs. The network loses its classifier, to give features."""
    classifiers, gain = ([], 1.0) if card.reads_text else _remove_classifier(network)
    side = card.input_size_px or card.crop_px
    features, flops = _with_flops(network.eval(), torch.zeros(1, 3, side, side))
    width = features.shape[1]
    if text:
        weight = text.of_names(card.concepts, prompt)
        return Head(weight, torch.zeros(len(weight)), unit=True), flops
    if not card.concepts:
        return Head(torch.zeros(0, width), torch.zeros(0), unit=False), flops
    parts = [_affine(layer, width // len(classifiers)) for layer in classifiers]
    weights, biases = zip(*parts, strict=True)
    return Head(
        gain * torch.cat(weights, dim=1), torch.stack(biases).mean(dim=0), unit=False
    ), flops


def _with_flops(network: nn.Module, images: Tensor) -> tuple[Tensor, int]:
    """Its output, and the work of its linear and convolutional layers, which is most of it."""
    counts = []

    def count(layer: Any, inputs: Any, output: Tensor) -> None:
        counts.append(2 * output.numel() * layer.weight[0].numel())

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(count))
        return network(images), sum(counts)


def _remove_classifier(network: Any) -> tuple[list[nn.Module], float]:
    """Returns the classifiers whose logits it averaged, and the factor for their weights.

    The features are then the classifiers' inputs, side by side.
    """
    classifier, head = network.get_classifier(), getattr(network, "head", None)
    if isinstance(classifier, timm.models.metaformer.MlpHead):  # only its end is linear
        last, classifier.fc2 = classifier.fc2, nn.Identity()
        return [last], 1.0
    if isinstance(classifier, timm.layers.ClassifierHead):
        classifier = classifier.fc
    elif isinstance(head, nn.Sequential) and hasattr(head, "bn"):
        classifier = head
    network.reset_classifier(0)
    if isinstance(classifier, tuple):  # a distilled model goes on averaging its two heads' outputs
        width = network.num_features
        network.head, network.head_dist = nn.ZeroPad1d((0, width)), nn.ZeroPad1d((width, 0))
        return list(classifier), 1.0
    classifiers = list(classifier) if isinstance(classifier, nn.ModuleList) else [classifier]
    return classifiers, 1 / len(classifiers)


def _affine(classifier: nn.Module, width: int) -> tuple[Tensor, Tensor]:
    """The weight and bias of a linear layer, a 1×1 convolution, or one behind a batch norm."""
    if isinstance(classifier, nn.Linear | nn.Conv2d):
        weight = classifier.weight.flatten(1)
        return weight, torch.zeros(len(weight)) if classifier.bias is None else classifier.bias
    bias = classifier(torch.zeros(1, width))[0]
    return (classifier(torch.eye(width)) - bias).T, bias


def _listed_classes(settings: SourceSettings, files: Files) -> tuple[list[str], list[str]]:
    """The ids and the names in a list of classes."""
    lines = listed_names(files["classes"])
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
    count = config.get("num_classes")
    if count != 0 and (names := config.get("label_names")):
        return names, names
    return imagenet_classes(count) if count in IMAGENET_CLASS_COUNTS else ([], [])
