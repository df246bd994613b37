"""Keys for cached results: digests of settings, and of the code that computes a result."""

import ast
import hashlib
import json
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from os2e.arrays import Array

_PACKAGE = Path(__file__).parent
_LIBRARIES = {
    "PIL": "pillow", "av": "av", "cv2": "opencv-python-headless", "imagecodecs": "imagecodecs",
    "numba": "numba", "numpy": "numpy", "open_clip": "open-clip-torch", "openvino": "openvino",
    "pillow_heif": "pillow-heif", "pyvips": "pyvips-binary", "rawpy": "rawpy", "scipy": "scipy",
    "sklearn": "scikit-learn", "tifffile": "tifffile", "timm": "timm", "tokenizers": "tokenizers",
    "torch": "torch",
}  # fmt: skip
"""The distributions whose version can change a number, by the name that they are imported as."""
_FEATURE_CODE = (
    "os2e.arrays", "os2e.backbones", "os2e.data.duplicates", "os2e.data.ids", "os2e.data.vectors",
    "os2e.features", "os2e.media",
)  # fmt: skip
_PLUMBING = (
    "os2e.backbones.files",
    "os2e.backbones.text",
    "os2e.backbones.vocabulary",
    "os2e.features.filling",
    "os2e.features.store",
    "open_clip",
)
"""These fetch, convert or store. Weights enter a feature's key by their values."""


def digest(value: object) -> str:
    """SHA-256 of a JSON-like value. The order of a mapping counts."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def array_digest(arrays: Iterable[Array]) -> str:
    """SHA-256 of some arrays' shapes and values."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(str(array.shape).encode())
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def stage_code_digest(*modules: str) -> str:
    """Covers every module that a stage imports, however indirectly, and their libraries' versions.

    Templates and vocabularies that lie beside such a module count as part of it.
    """
    files, libraries = _imported_from(modules, lambda name: True)
    folders, patterns = {file.parent for file in files}, ("*.html", "*.css", "vocabularies/*")
    files |= {path for folder in folders for pattern in patterns for path in folder.glob(pattern)}
    return digest([[hashlib.sha256(f.read_bytes()).hexdigest() for f in sorted(files)], libraries])


@cache
def feature_code_digest(module: str) -> str:
    """Covers only the code and libraries that decide an extractor's numbers.

    Features are costly, so they outlive changes to comments, docstrings, storage and tracking.
    """

    def counts(name: str) -> bool:
        return name.startswith((*_FEATURE_CODE, *_LIBRARIES)) and not name.startswith(_PLUMBING)

    files, libraries = _imported_from([module], counts)
    return digest([[_statements(file) for file in sorted(files)], libraries])


def _imported_from(
    modules: Iterable[str], counts: Callable[[str], bool]
) -> tuple[set[Path], dict[str, str]]:
    """The files of the modules that `counts` accepts, and their libraries' versions."""
    files, names, waiting = set[Path](), set[str](), list(modules)
    while waiting:
        if not counts(name := waiting.pop()):
            continue
        names.add(name)
        if (file := _source_of(name)) and file not in files:
            files.add(file)
            waiting += _imports(file.read_bytes())
    used = sorted({name.partition(".")[0] for name in names} & _LIBRARIES.keys())
    return files, {name: _version(_LIBRARIES[name]) for name in used}


@cache
def _source_of(module: str) -> Path | None:
    root, *names = module.split(".")
    if root != "os2e" or not names:
        return None
    path = _PACKAGE.joinpath(*names)
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file()), None)


@cache
def _imports(source: bytes) -> list[str]:
    """Everything that may be a module among the names imported, inside functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names


def _statements(file: Path) -> str:
    """A module's source without its comments, docstrings and layout."""

    class WithoutDocstrings(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
            return None if isinstance(node.value, ast.Constant) else node

    return ast.unparse(WithoutDocstrings().visit(ast.parse(file.read_bytes())))


@cache
def _version(distribution: str) -> str:
    return version(distribution).partition("+")[0]  # one run may use a CPU and a CUDA image
