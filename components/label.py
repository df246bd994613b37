"""Label an archive: list it, label its parts in shards, and close the result."""

import os2e
from os2e.components.declaration import component
from os2e.inference.archive import Archive, Request
from os2e.outages import patience
from os2e.tracking.models import find_bundle


@component
def plan_labels(request: str, shards: int) -> list[str]:
    """List the archive. Returns the shards that have work left."""
    from os2e.components.tasks import run_task

    return list(run_task("label.plan_shards", request, shards))


@component
def label(task: str) -> None:
    """Label one shard."""
    from os2e.components.tasks import run_task

    run_task("label.label_shard", task)


@component
def finish_labels(request: str) -> None:
    """Mark the labels complete."""
    from os2e.components.tasks import run_task

    run_task("label.finish_labelling", request)


def plan_shards(text: str, shards: int) -> list[str]:
    request = Request.model_validate_json(text)
    left = Archive(request).plan(find_bundle(request.model), int(shards))
    return [f"{shard} {text}" for shard in left]


@patience()
def label_shard(item: str) -> None:
    shard, _, text = item.partition(" ")
    request = Request.model_validate_json(text)
    Archive(request).label(os2e.load(find_bundle(request.model)), int(shard))


@patience()
def finish_labelling(text: str) -> None:
    Archive(Request.model_validate_json(text)).finish()
