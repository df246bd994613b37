"""Decode each photo once into a pack, and make the splits that the data lacks."""

import json
from collections.abc import Sequence
from dataclasses import astuple

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.components.keys import digest
from os2e.data.digests import content_digests
from os2e.data.listing import Listed
from os2e.data.settings import PhotoSettings, SplitSettings
from os2e.errors import UserError
from os2e.records import Record
from os2e.tracking.artifacts import Artifacts


@component
def ingest(task: str) -> None:
    """Decode and split photos."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


_LISTING = "listing.json"


class Config(Record):
    content: str
    photos: PhotoSettings
    split: SplitSettings | None
    make_test: bool


def work(job: Workspace) -> None:
    from os2e.data.ingest import ingest

    config = job.config(Config)
    photos = listed_in(job.artifacts)
    ingest(photos, job.output, config.photos, split=config.split, make_test=config.make_test)
    if content_digest(photos) != config.content:
        raise UserError("photos changed while they were being read; start the run again")


def content_digest(photos: Sequence[Listed]) -> str:
    """Covers the photos' bytes, names and labels, but not where their folder lies."""
    contents = content_digests(photo.file for photo in photos)
    return digest([contents, [(p.path, p.event, p.split, p.album, p.group) for p in photos]])


def listed_in(artifacts: Artifacts) -> list[Listed]:
    return [Listed(*row) for row in json.loads(artifacts.fetch(_LISTING).read_bytes())]


def files_for(photos: Sequence[Listed]) -> dict[str, bytes]:
    return {_LISTING: json.dumps([astuple(photo) for photo in photos]).encode()}
