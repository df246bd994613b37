"""A run's artifacts as a folder: in place where they are on this disk, else through a cache."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow.exceptions import MlflowException

from os2e.data.digests import path_digests
from os2e.tracking.store import Store

SEAL = "outputs.json"


class DamagedArtifactError(OSError):
    pass


class Artifacts:
    def __init__(self, store: Store, run_id: str) -> None:
        self._client, self._run_id = store.client, run_id
        uri = urlsplit(store.client.get_run(run_id).info.artifact_uri)
        self._remote = uri.scheme not in ("", "file")
        here = url2pathname(uri.path) if uri.scheme == "file" else uri.path
        self.folder = store.folder / "cache" / run_id if self._remote else Path(here)

    def writable(self) -> Path:
        """The folder to write into, before `upload` or `seal`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder

    def upload(self) -> None:
        if self._remote:
            self._client.log_artifacts(self._run_id, str(self.folder))

    def fetch(self, name: str) -> Path:
        """One file or sub-folder. What is in the cache arrived whole, and is taken as it is."""
        path = self.folder / name
        if self._remote and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self.folder.parent) as scratch:
                downloaded = Path(self._client.download_artifacts(self._run_id, name, scratch))
                if not path.exists():
                    downloaded.replace(path)
        return path

    def seal(self) -> None:
        """Record every file's size and digest, and upload."""
        files = sorted(path for path in self.folder.rglob("*") if path.is_file())
        seal = {
            path.relative_to(self.folder).as_posix(): [path.stat().st_size, digest]
            for path, digest in zip(files, path_digests(files), strict=True)
        }
        (self.folder / SEAL).write_text(json.dumps(seal, indent=1))
        self.upload()

    def is_intact(self) -> bool:
        """Whether the sealed files are all there. Remote ones are judged by size until fetched."""
        try:
            seal = self._seal()
        except (OSError, ValueError, MlflowException):
            return False
        if not self._remote:
            return not self._damaged(seal)
        sizes = dict(self._remote_sizes(None))
        return all(sizes.get(name) == size for name, (size, _) in seal.items())

    def verified(self) -> Path:
        """The folder, with every sealed file present and unchanged."""
        seal = self._seal()
        damaged = self._damaged(seal)
        if self._remote and damaged:
            for name in damaged:
                (self.folder / name).unlink(missing_ok=True)
                self.fetch(name)
            damaged = self._damaged(seal)
        if damaged:
            raise DamagedArtifactError(f"{damaged[0]} of the stage run {self._run_id} is damaged")
        return self.folder

    def _seal(self) -> dict[str, tuple[int, str]]:
        return dict(json.loads(self.fetch(SEAL).read_bytes()))

    def _damaged(self, seal: dict[str, tuple[int, str]]) -> list[str]:
        found = path_digests(self.folder / name for name in seal)
        return [name for name, digest in zip(seal, found, strict=True) if digest != seal[name][1]]

    def _remote_sizes(self, below: str | None) -> Iterator[tuple[str, int]]:
        for entry in self._client.list_artifacts(self._run_id, below):
            if entry.is_dir:
                yield from self._remote_sizes(entry.path)
            else:
                yield entry.path, entry.file_size or 0
