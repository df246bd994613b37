import json
import os
import shutil

import pytest

from os2e.data.drawing import draw_photos

from runs import run_components
from samples import CONCEPTS, numbered, write_classifier, write_clip, write_photos

# Names that trip HTML, spreadsheets, MLflow's metric names and terminals' markup.
EVENTS = {
    "birthday party": '=1+1 <b>fête & "co"',
    "fireworks": "花火 [red]",
    "parade": "007",
    "regatta": "regatta",
}


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """No test sees the user's runs, servers or keys."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "OS2E_")):
                patch.delenv(name)
        patch.setenv("OS2E_HOME", str(folder))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield folder


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return write_classifier(tmp_path_factory.mktemp("networks") / "resnet")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("networks") / "clip")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Four drawn events, each with 16 training and 4 test pictures."""
    root = tmp_path_factory.mktemp("photos")
    draw_photos(root / "drawn", per_event=20)
    for drawn, event in EVENTS.items():
        for number, file in enumerate(sorted((root / "drawn" / drawn).iterdir())):
            folder = root / "events" / ("train" if number < 16 else "test") / event
            folder.mkdir(parents=True, exist_ok=True)
            file.rename(folder / file.name)
    return root / "events"


@pytest.fixture
def own_photos(photos, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(photos, tmp_path / "events")


@pytest.fixture(scope="session")
def config(tmp_path_factory, classifier, clip):
    """A settings file for two tiny streams, with auxiliary photos for each."""
    folder = tmp_path_factory.mktemp("settings")
    things = write_photos(folder / "things", numbered(CONCEPTS[:10], 2))
    places = write_photos(folder / "places", numbered(["beach", "night_sky", "ski-slope"], 3))
    streams = [
        {
            "name": "objects",
            "source": classifier[0].model_dump(),
            "concepts": 6,
            "auxiliary": str(things),
        },
        {"name": "scenes", "source": clip[0].model_dump(), "concepts": 5, "auxiliary": str(places)},
    ]
    settings = {
        "device": "cpu",
        "streams": streams,
        "training": {"steps": 4, "batch_size": 16, "folds": 2},
        "package": {"keep_known": 0.9},
    }
    (folder / "settings.yaml").write_text(json.dumps(settings))
    return folder / "settings.yaml"


@pytest.fixture(scope="session")
def small(tmp_path_factory, classifier):
    """A settings file for the least that passes through every stage: one stream, one regime."""
    settings = {
        "streams": [{"name": "objects", "source": classifier[0].model_dump()}],
        "regimes": ["knowledge"],
        "training": {"steps": 2, "folds": 2},
    }
    (path := tmp_path_factory.mktemp("settings") / "small.yaml").write_text(json.dumps(settings))
    return path


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def trained(photos, config):
    return run_components(photos, config)
