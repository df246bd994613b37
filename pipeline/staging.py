"""Check a request before it goes to a cluster, and put the local files that it names in S3."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from os2e.backbones.files import local_locations, source_files
from os2e.backbones.settings import SourceSettings
from os2e.data import uploads
from os2e.data.dataset import Dataset
from os2e.data.recognition import read_photos
from os2e.data.settings import PhotoSettings
from os2e.errors import UserError
from os2e.files import s3, storage
from os2e.home import check_home_outside
from os2e.pipeline.detection_inputs import list_parts
from os2e.pipeline.photo_inputs import check_photos
from os2e.pipeline.requests import RunRequest
from os2e.settings.detection import DetectionSettings
from os2e.settings.layers import AnySettings
from os2e.settings.schema import Settings


class Staging:
    """`target` is the `s3://` folder to upload to. `note` is told what could not be checked."""

    def __init__(self, target: str | None, note: Callable[[str], None]) -> None:
        if target and not storage.in_s3(target):
            raise UserError(f"--upload-to {target}: expected s3://BUCKET/FOLDER")
        self._target, self._note = target and target.rstrip("/"), cache(note)
        # A sweep's values list and upload their photos once.
        self._listed, self._uploaded = cache(self._list_photos), cache(self._upload_photos)

    def request(self, request: RunRequest) -> RunRequest:
        """The same request, with locations that the cluster can read.

        What a rerun has in common with its parent run is not needed again.
        """
        data, settings = request.data and storage.absolute(request.data), request.settings
        moved: dict[str, Any] = {}
        if isinstance(settings, DetectionSettings):
            data, moved = self._exemplars(data, settings)
        elif data:
            data = self._photos(data, settings)
        before = (
            {stream.name: stream for stream in request.parent.streams} if request.parent else {}
        )
        if not moved.get("feature_files"):  # with which no network is run
            moved["streams"] = tuple(
                self._stream(s, before.get(s.name), settings) for s in settings.streams
            )
        return request._replace(data=data, settings=settings.model_copy(update=moved))

    def _stream(self, stream: Any, before: Any, settings: AnySettings) -> Any:
        """A stream of either kind of run, with its network and auxiliary photos in reach."""
        moved: dict[str, object] = {}
        if not before or before.source != stream.source:
            moved["source"] = self._source(stream.source)
        has_photos = isinstance(settings, Settings) and "data" in settings.regimes_of(stream)
        if has_photos and (not before or before.auxiliary != stream.auxiliary):
            moved["auxiliary"] = self._photos(
                stream.auxiliary, cast(Settings, settings), events=False
            )
        return stream.model_copy(update=moved)

    def _photos(self, location: str, settings: Settings, *, events: bool = True) -> str:
        """Where the cluster finds these photos. Auxiliary ones are not `events`."""
        location = storage.absolute(location)
        if (found := self._listed(location, settings.photos)) and events:
            check_photos(found["train"].parts(), settings)
        return self._uploaded(location, settings.photos) if found else location

    def _list_photos(self, location: str, photos: PhotoSettings) -> dict[str, Dataset]:
        return self._checked([location], lambda: {"train": read_photos(location, photos)})

    def _upload_photos(self, location: str, photos: PhotoSettings) -> str:
        return self._dataset(location, self._listed(location, photos)["train"])

    def _exemplars(self, data: str, settings: DetectionSettings) -> tuple[str, dict[str, Any]]:
        """Where the cluster finds DATA, and the settings that name other locations for it."""
        test, moved = settings.test and storage.absolute(settings.test), {}
        if test and not (data or storage.in_s3(test)):
            raise UserError(f"the cluster cannot read {test}; give a rerun its test items in S3")
        read = partial(list_parts, data, settings)
        if data and (parts := self._checked([data, test or data], read)):
            if not storage.in_s3(test or data) and "test" in parts:
                moved["test"] = self._dataset(test or data, parts["test"])
            data = self._dataset(data, parts["train"])
        return data, {**moved, "feature_files": tuple(map(self._file, settings.feature_files))}

    def _checked(
        self, locations: list[str], read: Callable[[], dict[str, Dataset]]
    ) -> dict[str, Dataset]:
        """The parts that are at these locations; none if they are in S3, and we have no keys."""
        check_home_outside(locations[0])
        try:
            parts = read()
        except s3.NoKeysError:
            if not all(map(storage.in_s3, locations)):
                raise
            self._note(f"{locations[0]} was not checked: there are no AWS keys here.")
            return {}
        for note in parts["train"].notes:
            self._note(note)
        return parts

    def _dataset(self, location: str, dataset: Dataset) -> str:
        if storage.in_s3(location):
            return location
        name = storage.printable(Path(location).name)
        return uploads.upload_dataset(dataset, name, self._target_for(location))

    def _file(self, location: str) -> str:
        if storage.in_s3(location):
            return location
        path = Path(storage.absolute(location))
        return f"{uploads.upload_files([path], self._target_for(location))}/{path.name}"

    def _source(self, source: SourceSettings) -> SourceSettings:
        moved = {}
        for setting, path in local_locations(source).items():
            if path.is_dir():
                target = self._target_for(str(path))
                files = {*source_files(source).values(), *path.glob("README.md")}
                moved[setting] = uploads.upload_files(
                    [f for f in files if f.parent == path], target
                )
            else:
                moved[setting] = self._file(str(path))
        return source.model_copy(update=moved)

    def _target_for(self, location: str) -> str:
        if not self._target:
            raise UserError(
                f"the cluster cannot read {location}; add --upload-to s3://BUCKET/FOLDER to copy it"
            )
        return self._target
