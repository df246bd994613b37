"""Key each job, and find a finished run of it or open a new one."""

from collections.abc import Mapping
from functools import cache, partial

from os2e.components.earlier import Earlier
from os2e.components.jobs import Job
from os2e.components.keys import code_digest, digest
from os2e.data.shards import Shard, shard_count
from os2e.environment import int8_hardware
from os2e.records import Record
from os2e.tracking import stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import Store


class Planner:
    def __init__(
        self,
        store: Store,
        run_id: str,
        *,
        earlier: Earlier | None = None,
        shards: int = 1,
        detects: bool = False,
    ) -> None:
        self._store, self._run_id, self._earlier, self._shards = store, run_id, earlier, shards
        self._code, self._detects = cache(partial(code_digest, detects=detects)), detects
        self.jobs: list[Job] = []

    def add(
        self,
        name: str,
        config: Record | None = None,
        inputs: Mapping[str, Job] | None = None,
        *,
        task: str | None = None,
        files: Mapping[str, bytes] | None = None,
        photos: int = 0,
        int8: bool = False,
    ) -> Job:
        """Plan a job. `files` are handed to it outside its key, so `config` must vouch for them.

        A job that works through up to `photos` photos, each by itself, may be sharded. With
        `int8`, its result depends on whether the CPU runs in 8 bits.
        """
        draft = Job(
            name=name,
            task=task or name,
            config=config.model_dump(mode="json") if config else {},
            code=self._code(name.partition("/")[0]),
            inputs={role: job.run_id for role, job in (inputs or {}).items()},
            run_id="",
            reused=False,
            detects=self._detects,
        )
        may_exist = all(job.reused for job in (inputs or {}).values())
        hardware = int8_hardware() if int8 else None
        job = self._placed(draft, config, may_exist, hardware)
        if not job.reused:
            parts = []
            if (count := shard_count(photos, self._shards)) > 1:
                parts = [
                    self._placed(_part(draft, Shard(k, count)), config, may_exist, hardware)
                    for k in range(count)
                ]
                self.jobs += parts
                joining = {"parts": tuple(part.run_id for part in parts), "task": f"join/{name}"}
                job = job.model_copy(update=joining)
            for worker in (each for each in parts or [job] if not each.reused):
                for file, content in (files or {}).items():
                    Artifacts(self._store, worker.run_id).put(file, content)
        self.jobs.append(job)
        return job

    def _placed(
        self, job: Job, config: Record | None, may_exist: bool, hardware: str | None
    ) -> Job:
        """The key names the upstream *runs*, so that retrained weights never meet old scores."""
        key = digest([job.name, job.config, list(job.inputs.items()), job.code, hardware])
        finished = None
        if may_exist and not (self._earlier and self._earlier.redoes(job.name)):
            finished = self._pinned(job, config) or stages.find_reusable(self._store, key)
        run_id = finished or stages.schedule(self._store, job.name, key, self._run_id)
        return job.model_copy(update={"run_id": run_id, "reused": finished is not None})

    def _pinned(self, job: Job, config: Record | None) -> str | None:
        """A rerun stands on the earlier run's own results, even if the code has changed since."""
        old = self._earlier.kept(job.name) if self._earlier else None
        if not old or old.inputs != job.inputs:
            return None
        # Read anew, an earlier release's config gains the keys that it lacks.
        same = config is None or type(config).model_validate(old.config) == config
        return old.run_id if same else None


def _part(job: Job, shard: Shard) -> Job:
    label = f"shard-{shard.place + 1}-of-{shard.total}"
    names = {"name": f"{job.name}/{label}", "task": f"{job.task}/{label}"}
    return job.model_copy(update={**names, "shard": shard})


def grouped(group: str, jobs: Mapping[str, Job]) -> dict[str, Job]:
    """Inputs that `Workspace.inputs(group)` gives back by name."""
    return {f"{group}/{name}": job for name, job in jobs.items()}
