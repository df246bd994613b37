"""Models on the Hugging Face Hub, under the names that the hub, timm and open_clip give them."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path

from os2e.errors import UserError


def fetch(model: str, name: str, *, download: bool = True) -> Path:
    """One of a model's files.

    What the cache knows is final: runs work offline, and weights never change unasked.
    """
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository = _repository(model)
    try:
        cached = try_to_load_from_cache(repository, name)
        if cached is None and download:
            cached = hf_hub_download(repository, name)
    except Exception as error:  # the hub's client raises its own errors, and its transport's
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, errors.LocalEntryNotFoundError):
            cause = "it is not in the cache, and the hub is out of reach or withholds it"
        raise UserError(
            f'cannot get {name} of "{repository}" ({cause}); check the name, or give a folder '
            "that holds the model's files"
        ) from error
    if not isinstance(cached, str):
        raise UserError(f'"{repository}" has no {name}')
    return Path(cached)


def mistake_in(model: str) -> str | None:
    """Why a name that could not be fetched is wrong, if that can be told without the hub."""
    owner, _, name = _repository(model).rpartition("/")
    is_unknown = owner == "timm" and f"timm/{name}" not in _short_names().values()
    return _unknown(name) if is_unknown else None


def _repository(model: str) -> str:
    if model.startswith(("/", ".", "~")) or model.count("/") > 1:
        raise UserError(f"{model}: no such folder")
    name = model.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if "/" in name:
        return name
    if "." in name and ":" not in name:
        return f"timm/{name}"
    if name not in (known := _short_names()):
        raise UserError(_unknown(name))
    return known[name]


def _unknown(name: str) -> str:
    close = get_close_matches(name, _short_names(), n=3)
    advice = f"did you mean {' or '.join(close)}?" if close else "give a hub name or a folder"
    return f'neither timm nor open_clip has pretrained weights called "{name}"; {advice}'


@cache
def _short_names() -> dict[str, str]:
    """The repositories of timm's NAME[.TAG] and open_clip's NAME[:TAG]. This imports torch."""
    import open_clip
    import timm

    known: dict[str, str] = {}
    for name in (*timm.list_models(), *timm.list_pretrained()):
        if (config := timm.get_pretrained_cfg(name)) and config.hf_hub_id:
            known[name] = config.hf_hub_id
    for name, tag in open_clip.list_pretrained():
        if place := open_clip.get_pretrained_cfg(name, tag).get("hf_hub"):
            known[f"{name}:{tag}"] = repository = "/".join(place.split("/")[:2])
            known.setdefault(name, repository)
    return known
