"""Give each item its features: from its clip or photo, or from the user's files."""

from collections.abc import Sequence

from os2e.components.declaration import component
from os2e.components.detection.ingest import collection_in
from os2e.components.jobs import Workspace
from os2e.data import storage
from os2e.data.collection import Item
from os2e.data.digests import content_digests
from os2e.errors import UserError
from os2e.networks.settings import Device
from os2e.parallel import ahead
from os2e.records import Record
from os2e.video.settings import ClipSettings


@component
def features(task: str) -> None:
    """Compute or join features."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    content: str
    """Of the items' files, or of their ids."""
    features: list[str]
    """In the order that they are stored in, which a key does not see in `files`."""
    files: dict[str, str]
    """The user's feature files, with their digests."""
    clips: ClipSettings | None
    device: Device


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.detection.features import write_described, write_given

    config, listed = job.config(Config), collection_in(job.artifacts).items
    if not (items := [listed[row] for row in job.shard.of(np.arange(len(listed)))]):
        return
    if not config.clips:
        write_given(config.files, items, job.output)
        if file_digests(list(config.files)) != config.files:
            raise UserError("a feature file changed while it was being read; start the run again")
        return

    from os2e.video.describer import Describer

    words = {
        bag: np.load(job.input(f"codebook/{bag}") / "codebook.npy") for bag in config.clips.bags
    }
    write_described(
        Describer(config.clips, job.inputs("source"), words, config.device), items, job.output
    )
    check_unchanged(items)


def file_digests(locations: Sequence[str]) -> dict[str, str]:
    files = ahead(lambda location: storage.File(location, (), storage.etag(location)), locations)
    return dict(zip(locations, content_digests(files), strict=True))


def check_unchanged(items: Sequence[Item]) -> None:
    now = file_digests([str(item.location) for item in items])
    for item in items:
        if now[str(item.location)] != item.digest:
            raise UserError(f"{item.path} changed while it was being read; start the run again")
