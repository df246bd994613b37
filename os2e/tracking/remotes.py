"""A run's artifacts where they are not on this disk: in S3, or wherever MLflow can reach."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from os2e.files import s3
from os2e.files.remote import Remote
from os2e.tracking.client import PatientClient


def located(uri: str, cache: Path, tracking_uri: str) -> tuple[Path, Remote | None]:
    """An artifact URI's folder if it is on this disk; else `cache`, and the way to its files."""
    parts = urlsplit(uri)
    if parts.scheme in ("", "file"):
        return Path(url2pathname(parts.path) if parts.scheme else parts.path), None
    return cache, _InS3(uri) if parts.scheme == "s3" else _BehindMlflow(uri, tracking_uri)


class _InS3:
    def __init__(self, uri: str) -> None:
        self.uri = uri

    def stamps(self) -> dict[str, str]:
        return {name: etag for name, etag in s3.below(self.uri) if not name.endswith("/")}

    def upload(self, file: Path, name: str) -> None:
        s3.upload(file, f"{self.uri}/{name}")

    def download(self, name: str, file: Path) -> None:
        s3.download(f"{self.uri}/{name}", file)

    def delete(self, name: str) -> None:
        s3.delete(f"{self.uri}/{name}")


class _BehindMlflow:
    def __init__(self, uri: str, tracking_uri: str) -> None:
        self._files: Any = PatientClient(get_artifact_repository(uri, tracking_uri), tracking_uri)
        self._seen: set[str] = set()

    def stamps(self, below: str | None = None) -> dict[str, str]:
        found: dict[str, str] = {}
        for entry in self._files.list_artifacts(below):
            size = str(entry.file_size or 0)
            found |= self.stamps(entry.path) if entry.is_dir else {entry.path: size}
        self._seen = set(found)
        return found

    def upload(self, file: Path, name: str) -> None:
        self._files.log_artifact(str(file), name.rpartition("/")[0] or None)

    def download(self, name: str, file: Path) -> None:
        # MLflow reports a missing file as it does a failing server, which would be waited for.
        if name not in self._seen:
            self._seen |= {
                e.path for e in self._files.list_artifacts(name.rpartition("/")[0] or None)
            }
        if name not in self._seen:
            raise FileNotFoundError(2, "No such artifact", name)
        with TemporaryDirectory(dir=file.parent) as scratch:
            Path(self._files.download_artifacts(name, scratch)).replace(file)

    def delete(self, name: str) -> None:
        self._seen.discard(name)
        self._files.delete_artifacts(name)
