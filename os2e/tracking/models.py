"""The bundle as an MLflow model: save it, register it, and find it again."""

import re
import shutil
import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from os2e.errors import UserError
from os2e.files.disk import link_tree
from os2e.inference.bundle import BUNDLE, is_detector
from os2e.tracking.runs import find_run, run_artifact
from os2e.tracking.store import Store, connect

MODEL = "model"
_PACKAGE = Path(__file__).parents[1]
_REQUIREMENTS = (
    "huggingface-hub", "imagecodecs", "mlflow", "numpy", "openvino", "pandas", "pillow",
    "pillow-heif", "pyarrow", "pydantic", "pyvips", "pyvips-binary", "rawpy", "safetensors",
    "scipy", "threadpoolctl", "tifffile", "timm", "torch", "torchvision",
)  # fmt: skip
_FOR_DETECTORS = ("av", "numba", "opencv-python-headless")
_SIGNATURE = ModelSignature(
    inputs=Schema([ColSpec("binary", "photo")]),
    outputs=Schema(
        [
            ColSpec("string", "event", required=False),
            ColSpec("string", "closest", required=False),
            ColSpec("double", "probability", required=False),
            ColSpec("string", "scores", required=False),
            ColSpec("string", "error", required=False),
        ]
    ),
    params=ParamSchema([ParamSpec(name, "boolean", False) for name in ("always_answer", "fast")]),
)


def save_model(bundle: Path, folder: Path) -> None:
    """Write a pyfunc model that carries the bundle and os2e's own code, and no pickle."""
    needed = _REQUIREMENTS + (_FOR_DETECTORS if is_detector(bundle) else ())
    # MLflow warns when there is no input example, which would be one of the user's photos.
    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        code = Path(scratch, "os2e")
        shutil.copytree(_PACKAGE, code, ignore=shutil.ignore_patterns("__pycache__"))
        (placeholder := Path(scratch, BUNDLE)).mkdir()
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module="os2e.tracking.pyfunc",
            data_path=str(placeholder),
            code_paths=[str(code)],
            signature=_SIGNATURE,
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needed],
        )
    link_tree(bundle, folder / "data" / BUNDLE)


def check_model_name(name: str) -> None:
    """Refuse a name that the registry would refuse only after training."""
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise UserError(f'cannot register as "{name}"; use letters, digits, "_", "-" and "."')


def register(store: Store, run_id: str, name: str) -> str:
    """Add the run's model to the registry, and return its `models:/` URI."""
    try:
        store.client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    source = f"{store.artifact_uri(run_id)}/{MODEL}"
    return f"models:/{name}/{store.client.create_model_version(name, source, run_id).version}"


def find_bundle(model: str) -> Path:
    """The bundle of a run or a registered model, fetched and checked."""
    run_id = run_of(model)
    return run_artifact(connect(), run_id, f"{MODEL}/data/{BUNDLE}")


def run_of(model: str) -> str:
    """The id of the run that a model names: by an id, a prefix, "latest" or a `models:/` URI."""
    if model.startswith("models:/"):
        return _registered_run(connect(create=False), model)
    if not re.fullmatch("latest|[0-9a-f]+", model):
        raise UserError(f"{model}: not a bundle folder, a run's id or a models:/ URI")
    return find_run(connect(create=False), model).run_id


def _registered_run(store: Store, uri: str) -> str:
    match = re.fullmatch(r"models:/([^/@]+)(?:/(\d+|latest)|@(.+))", uri)
    if not match:
        raise UserError(f"{uri}: expected models:/NAME/VERSION or models:/NAME@ALIAS")
    name, number, alias = match.groups()
    try:
        if number == "latest":
            versions = store.client.get_registered_model(name).latest_versions
            number = max((int(found.version) for found in versions), default=1)
        if alias:
            found = store.client.get_model_version_by_alias(name, alias)
        else:
            found = store.client.get_model_version(name, str(number))
        if not (run_ids := runs_behind(found)):
            raise UserError(f"{uri}: it was not registered from a run of os2e")
        return str(store.client.get_run(run_ids[-1]).info.run_id)  # `mlflow gc` may have taken it
    except MlflowException as error:
        raise UserError(f"{uri}: {error.message}") from error


def runs_behind(model_version: Any) -> list[str]:
    """The runs that a registered version names. The last holds its files."""
    return re.findall(r"(?<![\w-])[0-9a-f]{32}\b", f"{model_version.run_id} {model_version.source}")
