"""Check a request before it goes to a cluster, and put the local files that it names in S3."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from os2e.components.materials import check_photos
from os2e.data import s3, storage, uploads
from os2e.data.datasets import list_photos
from os2e.errors import UserError
from os2e.home import check_home_outside
from os2e.networks.files import local_locations, source_files
from os2e.networks.settings import SourceSettings
from os2e.settings.schema import Settings, StreamSettings


class Staging:
    """`target` is the `s3://` folder to upload to. `note` is told what could not be checked."""

    def __init__(self, target: str | None, note: Callable[[str], None]) -> None:
        if target and not storage.in_s3(target):
            raise UserError(f"--upload-to {target}: expected s3://BUCKET/FOLDER")
        self._target, self._note = target and target.rstrip("/"), note
        self._listed = cache(list_photos)

    def data(self, location: str, settings: Settings, *, events: bool = True) -> str:
        """Where the cluster finds these photos. Auxiliary ones are not `events`."""
        location = storage.absolute(location)
        check_home_outside(location)
        try:
            listing = self._listed(location, settings.photos)
        except s3.NoKeysError:
            self._note(f"{location} was not checked: there are no AWS keys here.")
            return location
        if events:
            check_photos(listing.photos, settings)
        if storage.in_s3(location):
            return location
        name = storage.printable(Path(location).name)
        return uploads.upload_photos(listing, name, self._target_for(location))

    def settings(self, settings: Settings, earlier: Settings | None = None) -> Settings:
        """What a rerun has in common with the `earlier` run is not needed again."""
        before = {stream.name: stream for stream in earlier.streams} if earlier else {}
        streams = tuple(self._stream(s, before.get(s.name), settings) for s in settings.streams)
        return settings.model_copy(update={"streams": streams})

    def _stream(
        self, stream: StreamSettings, before: StreamSettings | None, settings: Settings
    ) -> StreamSettings:
        moved: dict[str, object] = {}
        if not before or before.source != stream.source:
            moved["source"] = self._source(stream.source)
        is_new = not before or before.auxiliary != stream.auxiliary
        if is_new and stream.auxiliary and "data" in settings.regimes_of(stream):
            moved["auxiliary"] = self.data(stream.auxiliary, settings, events=False)
        return stream.model_copy(update=moved)

    def _source(self, source: SourceSettings) -> SourceSettings:
        moved = {}
        for setting, path in local_locations(source).items():
            target = self._target_for(str(path))
            if path.is_dir():
                files = {*source_files(source).values(), *path.glob("README.md")}
                moved[setting] = uploads.upload_files(
                    [f for f in files if f.parent == path], target
                )
            else:
                moved[setting] = f"{uploads.upload_files([path], target)}/{path.name}"
        return source.model_copy(update=moved)

    def _target_for(self, location: str) -> str:
        if not self._target:
            raise UserError(
                f"the cluster cannot read {location}; add --upload-to s3://BUCKET/FOLDER to copy it"
            )
        return self._target
