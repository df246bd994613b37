"""What a stage's result depends on, as one digest."""

import ast
import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

import os2e

_PACKAGE = Path(os2e.__file__).parent
_LIBRARIES = (
    "av", "imagecodecs", "mlflow", "numba", "numpy", "open-clip-torch", "opencv-python-headless",
    "pillow", "pillow-heif", "pyvips-binary", "rawpy", "scikit-learn", "scipy", "tifffile", "timm",
    "tokenizers", "torch",
)  # fmt: skip


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def module_of(stage: str, *, detects: bool = False) -> str:
    """A stage of the detection pipeline is the photo pipeline's, unless it has its own."""
    name = stage.replace("-", "_")
    own = f"os2e.components.detection.{name}"
    return own if detects and _source_of(own) else f"os2e.components.{name}"


def code_digest(stage: str, *, detects: bool = False) -> str:
    """Covers every module that the stage imports, however indirectly, and the libraries' versions.

    Templates that lie beside such a module count as part of it.
    """
    contents: dict[Path, bytes] = {}
    waiting = [module_of(stage, detects=detects), "os2e.components.execution"]
    while waiting:
        module = _source_of(waiting.pop())
        if module and module not in contents:
            contents[module] = module.read_bytes()
            waiting += _imported_by(contents[module])
    for folder in {module.parent for module in contents}:
        beside = (path for path in folder.iterdir() if path.suffix in (".html", ".css"))
        contents |= {path: path.read_bytes() for path in beside}
    files = {
        path.relative_to(_PACKAGE).as_posix(): hashlib.sha256(content).hexdigest()
        for path, content in contents.items()
    }
    return digest([files, _library_versions()])


@cache
def _source_of(module: str) -> Path | None:
    root, *names = module.split(".")
    if root != "os2e" or not names:
        return None
    path = _PACKAGE.joinpath(*names)
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file()), None)


@cache
def _imported_by(source: bytes) -> list[str]:
    """Everything that may be a module among the names imported, inside functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names


@cache
def _library_versions() -> dict[str, str]:
    # Without "+cpu" or "+cu130": one run may use an image of each.
    return {name: version(name).partition("+")[0] for name in _LIBRARIES}
