"""The functions that `import os2e` offers. Each imports what it needs, to keep that instant."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from os2e.arrays import FloatArray
    from os2e.inference.inputs import Pictures
    from os2e.inference.predictor import Predictor


def load(model: str | os.PathLike[str], *, device: str = "auto") -> "Predictor":
    """Open a trained recogniser or detector.

    `model` is a bundle folder, a run (its id, a unique prefix or "latest") or a `models:/` URI.
    `device` is "auto", "cpu", "cuda" or "mps".
    """
    from os2e.inference.bundle import is_detector

    folder = Path(model)
    if not folder.is_dir():
        from os2e.tracking.models import find_bundle

        folder = find_bundle(str(model))
    if is_detector(folder):
        from os2e.inference.detector import open_detector

        return open_detector(folder, device)
    from os2e.inference.recogniser import Recogniser

    return Recogniser(folder, device=device)


def train(
    data: str | os.PathLike[str],
    *,
    preset: str = "quick",
    settings: Mapping[str, Any] | str | os.PathLike[str] | None = None,
) -> "Predictor":
    """Train a recogniser as `os2e run` does, in a tracked run, and return what `load` would.

    `data` is class folders or a label table, on disk or in S3. `settings` lies over the preset: a
    YAML file, or a dictionary that is nested or has keys such as "training.epochs".
    """
    from os2e.pipeline.local import run_locally
    from os2e.pipeline.presets import laid_over, preset_named
    from os2e.pipeline.requests import RunRequest
    from os2e.settings.layers import nested
    from os2e.settings.schema import Settings

    file, tree = (None, nested(settings)) if isinstance(settings, Mapping) else (settings, {})
    chosen = laid_over(
        Settings, preset_named(preset, Settings), Path(file) if file else None, (), tree
    )
    return load(
        run_locally(RunRequest(chosen, preset, os.fspath(data))).run_id, device=chosen.device
    )


def embed(
    images: "Pictures",
    *,
    model: str = "timm/vit_base_patch32_clip_224.openai",
    device: str = "auto",
) -> "FloatArray":
    """A backbone's L2-normalised features of each photo's centre crop: (photos, features).

    `images` is whatever `predict` takes, and the rows are in the order of its results. `model` is
    any timm or open_clip model, by its name or its folder. An unreadable photo is an error.
    """
    from os2e.inference.embedding import embed_photos

    return embed_photos(images, model, device)
