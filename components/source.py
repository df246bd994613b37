"""Load a stream's pretrained network, and give it its concept head."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.errors import UserError
from os2e.networks.files import source_digests
from os2e.networks.settings import SourceSettings
from os2e.records import Record


@component
def source(task: str) -> None:
    """Prepare a source network."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    source: SourceSettings
    files: dict[str, str]
    more_names: list[str]

    def check_files(self) -> None:
        if source_digests(self.source) != self.files:
            raise UserError(f"the files of {self.source.model} changed; start the run again")


def work(job: Workspace) -> None:
    from os2e.networks.sources import build_source

    config = job.config(Config)
    build_source(config.source, config.more_names).save(job.output)
    config.check_files()
