"""Keep the list of a part's items and their labels, apart from the features that outlive it."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.data.collection import COLLECTION, Collection
from os2e.records import Record
from os2e.tracking.artifacts import Artifacts


@component
def ingest(task: str) -> None:
    """Keep the items' labels."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    content: str


def work(job: Workspace) -> None:
    collection_in(job.artifacts)  # fetched, it is sealed as the output


def collection_in(artifacts: Artifacts) -> Collection:
    return Collection.load(artifacts.fetch(COLLECTION))


def files_for(collection: Collection) -> dict[str, bytes]:
    return {COLLECTION: collection.model_dump_json().encode()}
