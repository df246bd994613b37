"""The work of the DAG that labels an archive: list it, label it in shards, and close the result."""

import os2e
from os2e.inference.archive import Archive, Request
from os2e.outages import patience
from os2e.tracking.models import find_bundle
from os2e.tracking.store import connect


def plan_shards(text: str, shards: int) -> list[str]:
    """From a request as JSON, the loop's items."""
    request = Request.model_validate_json(text)
    return list(map(str, Archive(request).plan(find_bundle(request.model), int(shards))))


@patience()
def label_shard(text: str, shard: str) -> None:
    """Label one of those items, with the feature store that the cluster's runs use."""
    request = Request.model_validate_json(text)
    Archive(request).label(os2e.load(find_bundle(request.model)), int(shard), connect().features)


@patience()
def finish_labelling(text: str) -> None:
    """Mark the request's labels complete."""
    Archive(Request.model_validate_json(text)).finish()
