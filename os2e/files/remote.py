"""A remote folder, and the copies of its files in a cache on this disk."""

from contextlib import suppress
from pathlib import Path
from typing import Protocol


class Remote(Protocol):
    """A folder that is not on this disk."""

    def stamps(self) -> dict[str, str]:
        """Every file's name, with what can be told of its content without fetching it."""

    def upload(self, file: Path, name: str) -> None:
        """The file appears whole or not at all."""

    def download(self, name: str, file: Path) -> None:
        """The file appears whole or not at all. Raises FileNotFoundError if there is none."""

    def delete(self, name: str) -> None:
        """Remove one file."""


def local_copy(folder: Path, remote: Remote | None, name: str, *, again: bool = False) -> Path:
    """A file's path in `folder`, downloaded from any `remote` if it is absent, or if `again`.

    If the file is nowhere, the path does not exist.
    """
    path = folder / name
    if remote and (again or not path.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            remote.download(name, path)
    return path
