"""`os2e.train`, `os2e.embed`, and prediction on what is in memory."""

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import os2e
from os2e.backbones.views import CENTRE_CROP, crops
from os2e.errors import UserError
from os2e.inference.onnx import export_onnx
from os2e.media.decoding import decode
from os2e.tracking.runs import find_run
from os2e.tracking.store import connect

from runs import run_components
from samples import as_input, picture, write_classifier


def test_train_makes_a_tracked_run_and_returns_its_model(photos, classifier, own_home):
    streams = [{"name": "objects", "source": classifier[0].model_dump()}]
    settings = {
        "streams": streams,
        "training.steps": 2,
        "regimes": ["initialization"],
        "training": {"folds": 1},
    }
    model = os2e.train(photos, settings=settings)
    run = find_run(connect(), "latest")
    assert (run.params["training.steps"], run.params["training.folds"]) == ("2", "1")
    assert model.predict(photos / "test") == os2e.load(run.run_id).predict(photos / "test")
    with pytest.raises(UserError, match=r'did you mean "training\.epochs"'):
        os2e.train(photos, settings={"training.epoch": 2})


def test_a_picture_gets_one_answer_in_every_form(trained, tmp_path):
    model, image = os2e.load(trained.bundle), picture(5, (400, 300))
    image.save(path := tmp_path / "photo.png")
    (exif := Image.Exif())[274] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    array, expected = np.asarray(image), model.predict(path)[0]["scores"]
    forms = [path.read_bytes(), image, Image.open(tmp_path / "turned.png"), image.convert("RGBA")]
    forms += [array, array / 255, torch.from_numpy(array.copy())]
    answers = [*model.predict([path, *forms]), *(model.predict(form)[0] for form in forms)]
    for answer in answers + model.predict(np.stack([array, array])):
        assert answer["scores"] == pytest.approx(expected, abs=1e-5)
    assert [answer["path"] for answer in answers[:3]] == [str(path), "1", "2"]
    assert model.predict(image.convert("CMYK"))[0]["scores"] == pytest.approx(expected, abs=0.01)
    assert "scores" in model.predict(array[..., 0])[0]


@pytest.mark.parametrize(
    "array", [np.zeros((3, 64, 64), np.uint8), np.full((64, 64, 3), 200.0), [None]]
)
def test_an_array_that_is_no_picture_is_refused(trained, array):
    with pytest.raises(UserError, match=r"is not a picture; give \(height, width, 3\)"):
        os2e.load(trained.bundle).predict(array)


def test_results_become_a_dataframe(trained, photos):
    model = os2e.load(trained.bundle)
    answers = model.predict([photos / "test" / "regatta", b"no photo"])
    table, columns = answers.to_pandas(), ["path", "event", "closest", "probability", "error"]
    assert list(table) == [*columns, *(f"p({event})" for event in model.events)]
    assert table["p(regatta)"][:4].tolist() == [a["scores"]["regatta"] for a in answers[:4]]
    assert table["error"].notna().tolist() == [False] * 4 + [True]
    assert list(model.predict([]).to_pandas()) == columns
    assert model.predict(table["path"][:4]) == answers[:4]


@torch.no_grad()
def test_embed_gives_the_networks_own_features(classifier, photos):
    settings, network = classifier
    files = sorted((photos / "test" / "regatta").iterdir())
    pixels = np.concatenate([crops(decode(str(file), 256), CENTRE_CROP) for file in files])
    own = network.forward_head(network.forward_features(as_input(pixels)), pre_logits=True)
    found = os2e.embed(photos / "test" / "regatta", model=settings.model)
    assert found == pytest.approx(torch.nn.functional.normalize(own).numpy(), abs=1e-5)
    assert os2e.embed([], model=settings.model).shape == (0, found.shape[1])
    with pytest.raises(UserError, match="1: not a readable"):
        os2e.embed([files[0], b"no photo"], model=settings.model)


def test_a_large_backbone_and_one_with_no_classifier_go_through_a_whole_run(photos, tmp_path):
    tiny = {"embed_dim": 32, "depth": 2, "num_heads": 2}
    large, _ = write_classifier(tmp_path / "large", "vit_base_patch32_384", img_size=384, **tiny)
    bare, _ = write_classifier(tmp_path / "bare", "test_convnext", classes=[])
    run = run_components(
        photos,
        None,
        f"streams.objects.source.model={bare.model}",
        f"streams.scenes.source.model={large.model}",
        "training={steps: 2, folds: 1}",
        "fusion.method=equal",
        "package.shortcuts=[]",
    )
    assert "objects has no classifier" in run.plan.notes[0]
    assert list(run.summary.weights) == [
        "objects/initialization",
        "scenes/initialization",
        "scenes/knowledge",
    ]
    model = os2e.load(run.bundle)
    picture(0, (900, 600)).save(photo := tmp_path / "photo.png")
    (answer,) = model.predict(photo, explain=True, always_answer=True)
    assert answer["because"]["objects"] == []

    export_onnx(run.bundle, tmp_path / "model.onnx")
    views, inputs = model.manifest.inference.views.all, {}
    for name, crop, side in (("crops", 224, 224), ("crops_384", 384, 384)):
        inputs[name] = np.concatenate([crops(decode(str(photo), side), v, crop) for v in views])[
            None
        ]
    (scores,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)[0]
    assert scores == pytest.approx(list(answer["scores"].values()), abs=1e-4)
