"""Key each job, and find a finished run of it or open a new one."""

from collections.abc import Mapping

from os2e.components.jobs import Job
from os2e.components.keys import code_digest, digest
from os2e.records import Record
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import Store


class Planner:
    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._code: dict[str, str] = {}
        self.jobs: list[Job] = []

    def add(
        self,
        name: str,
        config: Record | None = None,
        inputs: Mapping[str, Job] | None = None,
        *,
        task: str | None = None,
        files: Mapping[str, bytes] | None = None,
    ) -> Job:
        """Plan a job. `files` are handed to it outside its key, so `config` must vouch for them.

        The key names the upstream *runs*, so that retrained weights never meet old scores.
        """
        stage = name.partition("/")[0]
        if stage not in self._code:
            self._code[stage] = code_digest(stage)
        values = config.model_dump(mode="json") if config else {}
        upstream = {role: job.run_id for role, job in (inputs or {}).items()}
        key = digest([name, values, list(upstream.items()), self._code[stage]])
        may_exist = all(job.reused for job in (inputs or {}).values())
        finished = stages.find_reusable(self._store, key) if may_exist else None
        run_id = finished or stages.schedule(self._store, name, key, self._run_id)
        if files and not finished:
            artifacts = Artifacts(self._store, run_id)
            for file, content in files.items():
                (artifacts.writable() / file).write_bytes(content)
            artifacts.upload()
        job = Job(
            name=name,
            task=task or name,
            config=values,
            code=self._code[stage],
            inputs=upstream,
            run_id=run_id,
            reused=finished is not None,
        )
        self.jobs.append(job)
        return job


def grouped(group: str, jobs: Mapping[str, Job]) -> dict[str, Job]:
    """Inputs that `Workspace.inputs(group)` gives back by name."""
    return {f"{group}/{name}": job for name, job in jobs.items()}
