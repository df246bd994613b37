"""The run that a rerun starts from."""

from os2e.data.cells import text_of
from os2e.data.dataset import Dataset
from os2e.errors import UserError, suggest
from os2e.migrations import upgraded_settings
from os2e.planning.jobs import Job, load_plan
from os2e.planning.listings import load_listing
from os2e.settings.layers import Tree, parse
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.runs import SETTINGS, find_run
from os2e.tracking.store import connect


class ParentRun:
    """`stage` is a stage or a branch of one, such as "finetune/scenes", to be done again."""

    def __init__(self, run: str, stage: str) -> None:
        self.store, self.stage = connect(create=False), stage.strip("/")
        self.plan = load_plan(find_run(self.store, run, finished=False).run_id)
        whole = [job for job in self.plan.jobs if job.shard.total == 1]
        self.jobs = {job.name: job for job in whole if job.declaration}
        """Those whose outputs today's stages can read, by name."""
        if self.stage and not any(self.redoes(job.name) for job in whole):
            depth = self.stage.count("/") + 1
            known = dict.fromkeys("/".join(job.name.split("/")[:depth]) for job in whole)
            raise UserError(f'that run has no stage "{stage}"; {suggest(self.stage, known)}')

    @property
    def settings(self) -> Tree:
        """All the settings that it ran with."""
        path = str(Artifacts(self.store, self.plan.run_id).fetch(SETTINGS))
        return upgraded_settings(parse(text_of(path), path))

    def redoes(self, name: str) -> bool:
        """Whether the job of this name is to be done again."""
        return f"{name}/".startswith(f"{self.stage}/")

    def kept(self, name: str) -> Job | None:
        """Its job of this name, unless that is to be done again or its outputs are lost."""
        job = None if self.redoes(name) else self.jobs.get(name)
        return job if job and stages.is_reusable(self.store, job.run_id) else None

    def listing(self, part: str) -> Dataset | None:
        """The items that it listed as "train", say, if they and their features are both kept."""
        kept = self.kept(f"features/{part}") and self.kept(f"ingest/{part}")
        return load_listing(self.plan.run_id, part) if kept else None
