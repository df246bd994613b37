"""Find or download the files of a source network, without loading them."""

import hashlib
import json
import shutil
import urllib.request
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from os2e.backbones import hub
from os2e.backbones.settings import SourceSettings, is_url
from os2e.data.cells import text_of
from os2e.errors import UserError
from os2e.files import s3, storage
from os2e.files.digests import path_digests
from os2e.home import home
from os2e.records import Record

_TIMM_CONFIG, _OPEN_CLIP_CONFIG = "config.json", "open_clip_config.json"
IMAGENET_CLASS_COUNTS = (1000, 11221, 11821, 21841, 21842, 21843)
"""The sizes of the subsets of ImageNet whose names timm knows."""
VOCABULARIES = Path(__file__).with_name("vocabularies")
OBJECTS = "objects"
"""The vocabulary of ImageNet's 1,000 names, which timm holds."""


class Traits(Record):
    """What a source network can do, as far as planning needs to know."""

    reads_text: bool
    """Whether it has a text tower that `TextTower` can run."""
    has_concepts: bool
    """Whether it scores named concepts, by a classifier or a vocabulary."""


def source_files(source: SourceSettings) -> dict[str, Path]:
    """The files by role: "weights", and any "config", "classes" and tokenizer files."""
    if source.checkpoint:
        classes = _classes_file(str(source.classes))
        return {"classes": classes, "weights": _local(source.checkpoint, source.sha256)}
    files = {"config": _config_file(source)}
    config = read_config(files)
    if "model_cfg" not in config:
        if source.classes and source.classes not in _built_in():
            files["classes"] = _local(source.classes)
        return files | {"weights": _first(source.model, "model.safetensors", "pytorch_model.bin")}
    names = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
    files["weights"] = _first(source.model, *names)
    if reads_text(config):
        if source.classes != OBJECTS:
            files["classes"] = _classes_file(source.classes or "scenes")
        if config["model_cfg"]["text_cfg"].get("hf_tokenizer_name"):
            files["tokenizer"] = _model_file(source.model, "tokenizer.json")
            files["tokenizer_config"] = _model_file(source.model, "tokenizer_config.json")
    return files


def source_traits(source: SourceSettings) -> Traits:
    """What the built network will be able to do, from its files alone."""
    config = read_config(files := source_files(source))
    has_concepts = "classes" in files or reads_text(config) or _names_its_classes(config)
    return Traits(reads_text=reads_text(config), has_concepts=has_concepts)


def read_config(files: dict[str, Path]) -> dict[str, Any]:
    """The model's config, in which "model_cfg" marks open_clip's. A checkpoint has none."""
    try:
        return dict(json.loads(files["config"].read_bytes())) if "config" in files else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{files['config']}: not a JSON object; fetch it again") from error


def listed_names(path: Path) -> list[str]:
    """The lines of a list of classes that are not blank."""
    return [line.strip() for line in text_of(str(path)).splitlines() if line.strip()]


def local_locations(source: SourceSettings) -> dict[str, Path]:
    """The settings that name a file or folder of this machine."""
    named = {"checkpoint": source.checkpoint, "classes": source.classes}
    found = {
        setting: _local(location)
        for setting, location in named.items()
        if location and not (is_url(location) or storage.in_s3(location) or location in _built_in())
    }
    folder = Path(source.model).expanduser()
    return found | ({"model": folder} if folder.is_dir() and not source.checkpoint else {})


def source_digests(source: SourceSettings) -> dict[str, str]:
    """The identity of a source network: the content of its files."""
    files = source_files(source)
    digests = dict(zip(files, path_digests(files.values()), strict=True))
    if source.sha256 and digests["weights"] != source.sha256:
        raise _wrong_digest(str(source.checkpoint), digests["weights"], source.sha256)
    return digests


def source_licence(source: SourceSettings) -> str:
    """The licence of the weights: from the settings, or else the model's card."""
    from huggingface_hub import metadata_load

    if source.licence or source.checkpoint:
        return source.licence or "not stated"
    try:
        card = metadata_load(_model_file(source.model, "README.md")) or {}
    except UserError:
        return "not stated"
    return str(card.get("license", "not stated"))


def _config_file(source: SourceSettings) -> Path:
    """open_clip's config if there is one, unless kind=timm asks for a classifier beside it."""
    classifies = False
    is_own = source.classes and source.classes not in _built_in()
    listed = len(listed_names(_local(str(source.classes)))) if is_own else -1
    with suppress(UserError):
        path = _model_file(source.model, _TIMM_CONFIG, download=source.kind == "timm")
        config = read_config({"config": path})
        classifies = "architecture" in config and (
            _names_its_classes(config) or config.get("num_classes") == listed
        )
    if classifies:  # so the hub need not be asked for another format
        if source.kind != "timm":
            with suppress(UserError):
                return _model_file(source.model, _OPEN_CLIP_CONFIG, download=False)
        return path
    path = _first(source.model, _OPEN_CLIP_CONFIG, _TIMM_CONFIG)
    if not {"architecture", "model_cfg"} & read_config({"config": path}).keys():
        raise UserError(
            f"{source.model} is in neither timm's nor open_clip's format; many models of other "
            "libraries have a copy at huggingface.co/timm"
        )
    return path


def reads_text(config: dict[str, Any]) -> bool:
    """Whether it has a text tower that needs no other library than open_clip."""
    text = config.get("model_cfg", {}).get("text_cfg")
    return bool(text) and not text.get("hf_model_name") and not text.get("tokenizer_type")


def _names_its_classes(config: dict[str, Any]) -> bool:
    count = config.get("num_classes")
    return count != 0 and (bool(config.get("label_names")) or count in IMAGENET_CLASS_COUNTS)


def _built_in() -> dict[str, Path | None]:
    return {OBJECTS: None} | {path.stem: path for path in VOCABULARIES.glob("*.txt")}


def _classes_file(classes: str) -> Path:
    return _built_in().get(classes) or _local(classes)


def _first(model: str, *names: str) -> Path:
    """The first of these files that the model has."""
    for name in names:
        try:
            return _model_file(model, name)
        except UserError as error:
            cause = error
    on_hub = not (Path(model).expanduser().is_dir() or storage.in_s3(model))
    mistake = on_hub and hub.mistake_in(model)
    raise UserError(mistake or f"{model}: found no {' or '.join(names)}: {cause}") from cause


def _model_file(model: str, name: str, *, download: bool = True) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        return _local(str(folder / name))
    if storage.in_s3(model):
        return _local(storage.join(model, name))
    return hub.fetch(model, name, download=download)


def _local(location: str, sha256: str | None = None) -> Path:
    if storage.in_s3(location):
        return _from_s3(location)
    if not is_url(location):
        if not (path := Path(location).expanduser()).is_file():
            raise UserError(f"{location}: no such file")
        return path
    if not (path := _download_path(location, sha256)).exists():
        _download(location, path, sha256)
    return path


def _from_s3(location: str) -> Path:
    if not (etag := s3.etag(location)):
        raise UserError(f"{location}: no such file")
    if not (path := _download_path(location, etag)).exists():
        s3.download(location, path)
    return path


def _download_path(location: str, version: str | None) -> Path:
    (folder := home() / "downloads").mkdir(parents=True, exist_ok=True)
    name = hashlib.sha256(f"{location} {version}".encode()).hexdigest()[:16]
    return folder / f"{name}{Path(location).suffix}"


def _download(url: str, path: Path, sha256: str | None) -> None:
    with TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        try:
            with urllib.request.urlopen(url, timeout=30) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
        except OSError as error:
            raise UserError(
                f"cannot download {url} ({error}); fetch it and give its path"
            ) from error
        if sha256 and (found := path_digests([partial])[0]) != sha256:
            raise _wrong_digest(url, found, sha256)
        partial.replace(path)


def _wrong_digest(checkpoint: str, found: str, expected: str) -> UserError:
    return UserError(f"{checkpoint}: its SHA-256 is {found}, but sha256 says {expected}")
