"""What an informed user would do instead: one frozen network, and a head that knows the names."""

import sys
from collections.abc import Callable

import numpy as np
import open_clip
import torch
from PIL import Image
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from os2e.arrays import unit_rows
from os2e.backbones.settings import SourceSettings
from os2e.parallel import ahead, chunks
from os2e.transfer.calibration import fit_temperature
from os2e.transfer.discriminant import fit_discriminant
from os2e.transfer.probe import Linear, fit_probe, tune_probe
from os2e.transfer.prompts import zero_shot_weights

from labelled import Dataset

SIGLIP, CLIP = "SigLIP 2 B/16", "CLIP ViT-B/32"
_MODELS = {
    SIGLIP: ("timm/ViT-B-16-SigLIP2", ["hf-hub:timm/ViT-B-16-SigLIP2"], 2),
    CLIP: ("timm/vit_base_patch32_clip_224.openai", ["ViT-B-32-quickgelu", "openai"], 8),
}
"""The repository, open_clip's name, and the batch size at which OpenVINO was fastest."""
Embed = Callable[[list[str]], np.ndarray]


def eager(network: str) -> Embed:
    """In float32, with open_clip's own preprocessing."""
    model, _, prepare = open_clip.create_model_and_transforms(*_MODELS[network][1])
    tower = model.visual.eval().requires_grad_(False)

    def embed(files: list[str]) -> np.ndarray:
        images = ahead(lambda file: prepare(Image.open(file).convert("RGB")), files)
        return unit_rows(torch.cat([tower(torch.stack(b)) for b in chunks(images, 16)]).numpy())

    return embed


def openvino_int8(network: str, calibration: list[str]) -> Embed:
    """Quantised by NNCF on the user's photos. Decoding overlaps with passes on every core."""
    sys.modules["openvino_telemetry"] = None  # without it, neither library can report its use
    import nncf
    import openvino as ov

    _, name, batch = _MODELS[network]
    model, _, prepare = open_clip.create_model_and_transforms(*name)
    sizing, normalise = prepare.transforms[:-2], prepare.transforms[-1]

    def pixels(file: str) -> np.ndarray:
        image = Image.open(file)
        for step in sizing:
            image = step(image)
        return np.asarray(image)

    shape = [batch, 3, 224, 224]
    graph = ov.convert_model(model.visual.eval(), example_input=torch.zeros(shape), input=shape)
    steps = ov.preprocess.PrePostProcessor(graph)
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    floats = steps.input().preprocess().convert_element_type(ov.Type.f32)
    floats.mean([255 * m for m in normalise.mean]).scale([255 * s for s in normalise.std])
    samples = [np.stack(b) for b in chunks(map(pixels, calibration), batch) if len(b) == batch]
    alphas = nncf.AdvancedSmoothQuantParameters(matmul=0.75)
    quantised = nncf.quantize(
        steps.build(),
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER,
        advanced_parameters=nncf.AdvancedQuantizationParameters(smooth_quant_alphas=alphas),
    )
    queue = ov.AsyncInferQueue(
        ov.Core().compile_model(quantised, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    )

    def embed(files: list[str]) -> np.ndarray:
        found = {}
        queue.set_callback(
            lambda done, at: found.update({at: done.get_output_tensor().data.copy()})
        )
        for at, some in enumerate(chunks(ahead(pixels, files), batch)):
            queue.start_async(np.stack(some + some[:1] * (batch - len(some))), at)
        queue.wait_all()
        return unit_rows(np.concatenate([found[at] for at in sorted(found)])[: len(files)])

    return embed


@threadpool_limits.wrap(limits=1, user_api="blas")
def fit_heads(features: np.ndarray, labels: np.ndarray, names: np.ndarray) -> dict[str, Linear]:
    """Each is tuned by 5-fold cross-validation on the training photos."""
    folds = np.zeros(len(labels), dtype=int)
    for fold, (_, held) in enumerate(
        StratifiedKFold(shuffle=True, random_state=0).split(labels, labels)
    ):
        folds[held] = fold
    held_out = np.zeros((len(labels), len(names)))
    for fold in range(5):
        fitted = fit_discriminant(features[folds != fold], labels[folds != fold])
        held_out[folds == fold] = fitted.logits(features[folds == fold])

    def loss(weight: float) -> float:
        return fit_temperature(features @ names.T + weight * held_out, labels)[1]

    weight = min((0.1, 0.3, 1, 3, 10, 30), key=loss)
    discriminant = fit_discriminant(features, labels).times(weight)
    named = tune_probe(features, labels, folds, names)[1]
    return {
        "zero-shot": Linear(names, np.zeros(len(names))),
        "named probe": fit_probe(features, labels, len(names), named, names),
        "discriminant + zero-shot": Linear(names + discriminant.weight, discriminant.bias),
    }


def trained(network: str, embed: Embed, data: Dataset) -> dict[str, Linear]:
    """The heads, from the same prompts as os2e's."""
    names = zero_shot_weights(SourceSettings(model=_MODELS[network][0]), data.events, {})
    return fit_heads(embed(data.train.files), data.train.labels, names)


def predictor(network: str, data: Dataset) -> Callable[[list[str]], list]:
    """Under OpenVINO. A photo's answer is each head's event, so that the best can be shown."""
    embed = openvino_int8(network, data.train.some(64).files)
    heads = trained(network, embed, data).values()
    threadpool_limits(1, "blas")

    def work(files: list[str]) -> list:
        features = embed(files)
        return np.transpose([head.logits(features).argmax(axis=1) for head in heads]).tolist()

    return work
