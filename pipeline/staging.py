"""Check a request before it goes to a cluster, and put the local files that it names in S3."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from os2e.components.detection.materials import list_parts
from os2e.components.materials import check_photos
from os2e.data import s3, storage, uploads
from os2e.data.collection import Collection
from os2e.data.datasets import list_photos
from os2e.errors import UserError
from os2e.home import check_home_outside
from os2e.networks.files import local_locations, source_files
from os2e.networks.settings import SourceSettings
from os2e.pipeline.orders import Order
from os2e.settings.detection import DetectionSettings
from os2e.settings.schema import Settings, StreamSettings


class Staging:
    """`target` is the `s3://` folder to upload to. `note` is told what could not be checked."""

    def __init__(self, target: str | None, note: Callable[[str], None]) -> None:
        if target and not storage.in_s3(target):
            raise UserError(f"--upload-to {target}: expected s3://BUCKET/FOLDER")
        self._target, self._note = target and target.rstrip("/"), note
        self._listed = cache(list_photos)

    def order(self, order: Order) -> Order:
        """The same order, with locations that the cluster can read."""
        if isinstance(order.settings, DetectionSettings):
            return self._detection(order, order.settings)
        data = order.data and self.data(order.data, order.settings)
        earlier = order.earlier if isinstance(order.earlier, Settings) else None
        return order._replace(data=data, settings=self.settings(order.settings, earlier))

    def data(self, location: str, settings: Settings, *, events: bool = True) -> str:
        """Where the cluster finds these photos. Auxiliary ones are not `events`."""
        location = storage.absolute(location)
        check_home_outside(location)
        try:
            listing = self._listed(location, settings.photos)
        except s3.NoKeysError:
            self._note(f"{location} was not checked: there are no AWS keys here.")
            return location
        for note in listing.notes:
            self._note(note)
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

    def _detection(self, order: Order, settings: DetectionSettings) -> Order:
        earlier = order.earlier if isinstance(order.earlier, DetectionSettings) else None
        data, moved = order.data and storage.absolute(order.data), dict[str, object]()
        test = settings.test and storage.absolute(settings.test)
        if test and not (data or storage.in_s3(test)):
            raise UserError(f"the cluster cannot read {test}; give a rerun its test items in S3")
        if data:
            check_home_outside(data)
            try:
                parts, notes = list_parts(data, settings)
            except s3.NoKeysError:
                if not all(map(storage.in_s3, filter(None, (data, test)))):
                    raise
                self._note(f"{data} was not checked: there are no AWS keys here.")
            else:
                for note in notes:
                    self._note(note)
                if not storage.in_s3(test or data) and "test" in parts:
                    moved["test"] = self._collection(test or data, parts["test"])
                data = data if storage.in_s3(data) else self._collection(data, parts["train"])
        moved["feature_files"] = tuple(map(self._file, settings.feature_files))
        known = earlier.streams if earlier else ()
        moved["streams"] = tuple(
            s
            if s in known or settings.feature_files
            else s.model_copy(update={"source": self._source(s.source)})
            for s in settings.streams
        )
        return order._replace(data=data, settings=settings.model_copy(update=moved))

    def _collection(self, location: str, collection: Collection) -> str:
        name = storage.printable(Path(location).name)
        return uploads.upload_collection(collection, name, self._target_for(location))

    def _file(self, location: str) -> str:
        if storage.in_s3(location):
            return location
        path = Path(storage.absolute(location))
        return f"{uploads.upload_files([path], self._target_for(location))}/{path.name}"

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
