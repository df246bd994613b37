"""A run's artifacts as a folder: in place where they are on this disk, else through a cache."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

from os2e.errors import DamagedError
from os2e.files.digests import path_digests
from os2e.files.remote import local_copy
from os2e.tracking.remotes import located
from os2e.tracking.store import Store

SEAL = "outputs.json"


class _Sealed(NamedTuple):
    digest: str
    stamp: str | None
    """What the remote store said of the file once it had arrived."""


class Artifacts:
    """One run's files. They count once they are *sealed*: listed with their digests."""

    def __init__(self, store: Store, run_id: str) -> None:
        self.folder, self.remote = located(
            store.artifact_uri(run_id), store.cache / run_id, store.uri
        )

    def writable(self) -> Path:
        """The folder to write into, before `seal`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder

    def put(self, name: str, content: bytes) -> None:
        """Write one file, and upload it at once."""
        (file := self.writable() / name).write_bytes(content)
        if self.remote:
            self.remote.upload(file, name)

    def fetch(self, name: str, *, again: bool = False) -> Path:
        """One file, which need not be sealed yet. If it is missing, so is the path returned."""
        return local_copy(self.folder, self.remote, name, again=again)

    def seal(self) -> None:
        """Upload every file, and then a record of them all."""
        found = sorted(path for path in self.folder.rglob("*") if path.is_file())
        files = {path.relative_to(self.folder).as_posix(): path for path in found}
        files.pop(SEAL, None)
        stamps = {}
        if self.remote:
            for name, file in files.items():
                self.remote.upload(file, name)
            stamps = self.remote.stamps()
        seal = {
            name: _Sealed(digest, stamps.get(name))
            for name, digest in zip(files, path_digests(files.values()), strict=True)
        }
        self.put(SEAL, json.dumps(seal, indent=1).encode())

    def names(self) -> list[str]:
        """Of the sealed files."""
        return list(self._seal())

    def is_intact(self) -> bool:
        """Whether the sealed files are unchanged. Remote ones are judged by stamp until fetched."""
        try:
            seal = self._seal()
        except DamagedError:
            return False
        if not self.remote:
            return not self._damaged(seal)
        stamps = self.remote.stamps()
        return SEAL in stamps and all(stamps.get(name) == seal[name].stamp for name in seal)

    def verified(self, part: str = "") -> Path:
        """The folder, or a file or folder within it, as it was sealed."""
        seal = {
            name: file for name, file in self._seal().items() if Path(name).is_relative_to(part)
        }
        damaged = self._damaged(seal)
        if self.remote and damaged:
            for name in damaged:
                self.fetch(name, again=True)  # in one step, as DDP's ranks share the cache
            damaged = self._damaged({name: seal[name] for name in damaged})
        if damaged:
            raise DamagedError(self.folder / damaged[0])
        return self.folder / part

    def delete(self) -> None:
        """Remove them all."""
        if self.remote:
            for name in self.remote.stamps():
                self.remote.delete(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _seal(self) -> dict[str, _Sealed]:
        try:
            stored = json.loads(self.fetch(SEAL).read_bytes())
            return {name: _Sealed(*file) for name, file in stored.items()}
        except (FileNotFoundError, json.JSONDecodeError, UnicodeError, TypeError) as error:
            raise DamagedError(self.folder / SEAL) from error

    def _damaged(self, seal: dict[str, _Sealed]) -> list[str]:
        found = path_digests(self.folder / name for name in seal)
        return [name for name, now in zip(seal, found, strict=True) if now != seal[name].digest]
