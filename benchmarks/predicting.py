"""Contenders that label files."""

import sys
from collections.abc import Callable

import numpy as np
from PIL import Image

from labelled import Dataset

Work = Callable[[list[str]], list]
RESNET = "resnet18.a1_in1k"


def os2e_predict(model: str, data: Dataset, **options: bool) -> Work:
    import os2e

    recogniser = os2e.load(model, device="cpu")
    recogniser.predict(data.train.files[0], **options)
    return lambda files: [
        data.events.index(answer["closest"]) for answer in recogniser.predict(files, **options)
    ]


def clip_probe(data: Dataset) -> Work:
    from probes import CLIP, NETWORKS, fit_probe

    embed = NETWORKS[CLIP]()
    probe = fit_probe(embed(data.train.files), data.train.labels)
    return lambda files: probe.predict(embed(files)).tolist()


def resnet_head(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A probe's weights and biases, for the contenders that run the same ResNet."""
    from probes import NETWORKS, fit_probe

    probe = fit_probe(NETWORKS["ResNet-18"]()(data.train.files), data.train.labels)
    return probe.coef_.astype(np.float32), probe.intercept_.astype(np.float32)


def plain_crops(file: str, ratios: tuple[str, ...]) -> np.ndarray:
    """The paper's nine crops at each of three sizes: uint8 (crops, 224, 224, 3)."""
    image, crops = Image.open(file).convert("RGB"), []
    for ratio in ratios:
        for size in (256, 384, 512):
            scaled = [round(side * size / min(image.size)) for side in image.size]
            width, height = scaled if ratio == "keep" else (size, size)
            resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
            for y in (0, (height - 224) // 2, height - 224):
                crops += [
                    resized[y : y + 224, x : x + 224] for x in (0, (width - 224) // 2, width - 224)
                ]
    return np.stack(crops)


def _normalised(crops: np.ndarray) -> np.ndarray:
    mean, std = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
    return np.ascontiguousarray(((crops - mean) / std).transpose(0, 3, 1, 2))


def _engine(trained_blocks: int) -> object:
    """Its frozen part is in 8 bits, where the CPU has VNNI."""
    import torch

    from os2e.backbones import int8
    from os2e.backbones.engine import Engine
    from os2e.backbones.settings import SourceSettings
    from os2e.backbones.sources import build_source

    source = build_source(SourceSettings(kind="timm", model=RESNET))
    engine = Engine(source, trained_blocks, torch.device("cpu"), ranges=int8.fixed_ranges(source))
    if not engine.in_int8:
        print("os2e cannot run in 8 bits on this CPU, and runs in floats.", flush=True)
    return engine


def _decoded(files: list[str]) -> list[np.ndarray]:
    from os2e.media.decoding import decode
    from os2e.parallel import ahead

    return list(ahead(lambda file: decode(file, 512), files))


def _reader(engine: object, head: object, views: list) -> Callable[[list[str]], np.ndarray]:
    from os2e.backbones.engine import Readout

    readouts = {"": Readout(engine.top, head.probabilities)}
    return lambda files: engine.read(_decoded(files), views, readouts)[""].mean(axis=1)


def _calibration_crops(data: Dataset) -> np.ndarray:
    files = data.train.some(64).files
    return np.stack([plain_crops(f, ("keep", "square"))[n % 54] for n, f in enumerate(files)])


def os2e_six_views(data: Dataset, head: tuple) -> Work:
    """As in the peer, the whole trunk is frozen and in 8 bits."""
    from os2e.backbones.heads import Head
    from os2e.backbones.views import PAPER_VIEWS

    read = _reader(_engine(0).pooling(), Head(*head, unit=True), PAPER_VIEWS.all)
    read(data.train.files[:1])
    return lambda files: read(files).argmax(axis=1).tolist()


def openvino_54_crops(data: Dataset, head: tuple) -> Work:
    """Normalisation is part of the graph, and the next photo is cut while one is in the network."""
    sys.modules["openvino_telemetry"] = None  # without it, neither library can report its use
    import nncf
    import openvino as ov
    import timm
    import torch
    from scipy.special import softmax

    from os2e.arrays import unit_rows
    from os2e.parallel import ahead

    network = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    graph = ov.convert_model(
        network, example_input=torch.zeros(1, 3, 224, 224), input=[9, 3, 224, 224]
    )
    samples = _normalised(_calibration_crops(data))[:63].reshape(7, 9, 3, 224, 224)
    steps = ov.preprocess.PrePostProcessor(
        nncf.quantize(graph, nncf.Dataset(samples), subset_size=7)
    )
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    floats = steps.input().preprocess().convert_element_type(ov.Type.f32)
    floats.mean([123.675, 116.28, 103.53]).scale([58.395, 57.12, 57.375])
    compiled = ov.Core().compile_model(steps.build(), "CPU")

    def answer(crops: np.ndarray) -> int:
        features = np.concatenate([compiled(view)[0] for view in np.split(crops, 6)])
        return int(softmax(unit_rows(features) @ head[0].T + head[1], axis=1).mean(axis=0).argmax())

    def work(files: list[str]) -> list:
        return [*map(answer, ahead(lambda file: plain_crops(file, ("keep", "square")), files))]

    work(data.train.files[:1])
    return work


def os2e_responses(data: Dataset) -> Work:
    from os2e.backbones.views import PAPER_VIEWS

    engine, views = _engine(1), [view for view in PAPER_VIEWS.all if view.ratio == "square"]
    read = _reader(engine, engine.head, views)
    read(data.train.files[:1])  # the first pass quantises the weights
    return lambda files: list(read(files))


def plain_responses() -> Work:
    """A photo's 27 crops make one batch."""
    import timm
    import torch

    network = timm.create_model(RESNET, pretrained=True).eval().requires_grad_(False)
    return lambda files: [
        network(torch.from_numpy(_normalised(plain_crops(file, ("square",)))))
        .softmax(1)
        .mean(0)
        .numpy()
        for file in files
    ]
