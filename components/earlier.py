"""The run that a rerun starts from."""

from os2e.components.jobs import Job, load_plan
from os2e.data.cells import text_of
from os2e.errors import UserError, suggest
from os2e.settings.layers import Tree, parse
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.runs import SETTINGS, find_run
from os2e.tracking.store import connect


class Earlier:
    """`stage` is a stage or a branch of one, such as "finetune/scenes", to be done again."""

    def __init__(self, run: str, stage: str) -> None:
        self.store, self.stage = connect(create=False), stage.strip("/")
        self.plan = load_plan(find_run(self.store, run, finished=False).run_id)
        self._jobs = {job.name: job for job in self.plan.jobs if job.shard.total == 1}
        if self.stage and not any(map(self.redoes, self._jobs)):
            depth = self.stage.count("/") + 1
            known = dict.fromkeys("/".join(name.split("/")[:depth]) for name in self._jobs)
            raise UserError(f'that run has no stage "{stage}"; {suggest(self.stage, known)}')

    @property
    def settings(self) -> Tree:
        path = str(Artifacts(self.store, self.plan.run_id).fetch(SETTINGS))
        return parse(text_of(path), path)

    def redoes(self, name: str) -> bool:
        return f"{name}/".startswith(f"{self.stage}/")

    def kept(self, name: str) -> Job | None:
        """Its job of this name, unless that is to be done again or its outputs are lost."""
        job = None if self.redoes(name) else self._jobs.get(name)
        return job if job and stages.is_reusable(self.store, job.run_id) else None
