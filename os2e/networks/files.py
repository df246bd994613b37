"""Find or download the files of a source network, without loading them."""

import hashlib
import json
import shutil
import urllib.request
from pathlib import Path
from tempfile import TemporaryDirectory

from os2e.data import s3, storage
from os2e.data.digests import path_digests
from os2e.errors import UserError
from os2e.home import home
from os2e.networks.settings import SourceSettings, is_url

_VOCABULARIES = Path(__file__).with_name("vocabularies")


def source_files(source: SourceSettings) -> dict[str, Path]:
    """The files by their role, such as "weights" and "classes"."""
    files = {}
    if source.classes:
        files["classes"] = _built_in().get(source.classes) or _local(source.classes)
    if source.checkpoint:
        files["weights"] = _local(source.checkpoint, source.sha256)
    elif source.kind == "timm":
        files["config"] = _model_file(source.model, "config.json")
        files["weights"] = _model_file(source.model, "model.safetensors")
    else:
        files["config"] = _model_file(source.model, "open_clip_config.json")
        files["weights"] = _model_file(source.model, "open_clip_model.safetensors")
        if "hf_tokenizer_name" in json.loads(files["config"].read_bytes())["model_cfg"]["text_cfg"]:
            files["tokenizer"] = _model_file(source.model, "tokenizer.json")
            files["tokenizer_config"] = _model_file(source.model, "tokenizer_config.json")
    return files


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
    from huggingface_hub import metadata_load

    if source.licence or source.checkpoint:
        return source.licence or "not stated"
    try:
        card = metadata_load(_model_file(source.model, "README.md")) or {}
    except UserError:
        return "not stated"
    return str(card.get("license", "not stated"))


def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in _VOCABULARIES.glob("*.txt")}


def _model_file(model: str, name: str) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        return _local(str(folder / name))
    if storage.in_s3(model):
        return _local(storage.join(model, name))

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = model if "/" in model else f"timm/{model}"
    try:
        # A cached file is used as it is: runs work offline, and weights never change unasked.
        cached = try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except Exception as error:  # the hub's client raises its own errors, and its transport's
        cause = str(error).strip().partition("\n")[0]
        examples = (
            "resnet18.a1_in1k (a CLIP or SigLIP model needs source.kind=vocabulary)"
            if name in ("config.json", "model.safetensors")
            else "timm/ViT-B-16-SigLIP2"
        )
        raise UserError(
            f'cannot get {name} of "{repository}" ({cause}); give a folder that holds its files, '
            f"or a model's full name, such as {examples}"
        ) from error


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
