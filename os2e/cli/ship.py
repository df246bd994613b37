"""`os2e export` and `os2e serve`."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import os2e
from os2e.cli import options
from os2e.cli.naming import named
from os2e.cli.output import say, tell
from os2e.cli.ports import check_free
from os2e.files.new_folders import check_empty, staged_folder


def export(
    model: options.Model,
    folder: Annotated[Path, Argument(help="A new folder.")] = Path("os2e-model"),
    onnx: Annotated[bool, Option(help="Also write model.onnx, unless it is a detector.")] = True,
) -> None:
    """Copy a model's bundle into a folder, with its ONNX graph."""
    from os2e.inference.bundle import is_detector

    check_empty(folder)
    bundle = os2e.load(named(model), device="cpu").folder
    with staged_folder(folder) as staged:
        shutil.copytree(bundle, staged, dirs_exist_ok=True)
        if onnx and not is_detector(staged):
            from os2e.inference.onnx import export_onnx

            export_onnx(staged, staged / "model.onnx")
    say(str(folder))


def serve(
    model: options.Model,
    host: Annotated[str, Option(help="There is no sign-in: expose it with care.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    max_mb: Annotated[float, Option(min=0, help="The largest photo accepted.")] = 50,
    device: options.Device = "auto",
) -> None:
    """Answer HTTP requests that carry a photo's bytes."""
    check_free(host, port)

    import uvicorn

    from os2e.inference.server import create_app

    app = create_app(os2e.load(named(model), device=device), max_bytes=int(max_mb * 10**6))
    tell(f"Try: curl --data-binary @photo.jpg http://{host}:{port}/predict")
    uvicorn.run(app, host=host, port=port, log_level="warning")
