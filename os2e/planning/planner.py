"""Key each job, and find a finished run of it or open a new one."""

from functools import cache
from typing import TypeVar

from os2e.environment import in_task_process, runs_int8
from os2e.keys import digest
from os2e.planning.jobs import COMPONENTS, Job
from os2e.planning.parent import ParentRun
from os2e.planning.shards import Shard, shard_count
from os2e.planning.stage import FeaturesInput, Input, Stage
from os2e.tracking import stages
from os2e.tracking.store import Store

T = TypeVar("T")


class Planner:
    """Collects the `jobs` of the pipeline run `run_id`, each in up to `shards` parts."""

    def __init__(
        self, store: Store, run_id: str, *, parent: ParentRun | None = None, shards: int = 1
    ) -> None:
        self._store, self._run_id, self._parent, self._shards = store, run_id, parent, shards
        self._code, self._scheduled = cache(lambda kind: kind.code_digest()), set[str]()
        self.jobs: list[Job] = []

    def add(
        self,
        stage: Stage[T],
        branch: str = "",
        *,
        task: str | None = None,
        items: int = 0,
        int8: bool = False,
    ) -> Input[T]:
        """Plan the job "STAGE/BRANCH", and return its output for later stages to take.

        In a loop, jobs with the same `task`, by default the branch, share a pod. A job that works
        through up to `items` items, each by itself, may be sharded. With `int8`, its result
        depends on whether the CPU runs in 8 bits.
        """
        kind, inputs = type(stage), dict(stage.inputs())
        unkeyed = {role: i.run_id for role, i in inputs.items() if isinstance(i, FeaturesInput)}
        pod = f"{stage.component}/{branch if task is None else task}"
        draft = Job(
            name=f"{stage.name}/{branch}".rstrip("/"),
            declaration=f"{kind.__module__.removeprefix(f'{COMPONENTS}.')}.{kind.__name__}",
            component=stage.component,
            task=pod.rstrip("/") if stage.fans_out else stage.component,
            config=stage.model_dump(mode="json", exclude={role.split("/")[0] for role in inputs}),
            code=self._code(kind),
            inputs={role: each.run_id for role, each in inputs.items() if role not in unkeyed},
            unkeyed=unkeyed,
            run_id="",
            reused=False,
        )
        # A cluster counts as one machine, since its plan cannot know the node that will do a job.
        hardware = ("cluster" if in_task_process() else str(runs_int8())) if int8 else None
        job, parts = self._placed(draft, hardware), []
        if not job.reused and (count := shard_count(items, self._shards)) > 1:
            parts = [self._placed(_part(draft, Shard(k, count)), hardware) for k in range(count)]
            job = job.model_copy(update={"parts": tuple(part.run_id for part in parts)})
        self.jobs += [*parts, job]
        return Input(run_id=job.run_id)

    def _placed(self, job: Job, hardware: str | None) -> Job:
        """The key names the upstream *runs*, so that retrained weights never meet old scores."""
        key = digest([job.name, job.config, job.inputs, job.code, hardware])
        finished = None
        may_exist = self._scheduled.isdisjoint(job.inputs.values())
        if may_exist and not (self._parent and self._parent.redoes(job.name)):
            finished = self._pinned(job) or stages.find_reusable(self._store, key)
        run_id = finished or stages.schedule(self._store, job.name, key, self._run_id)
        self._scheduled.update([] if finished else [run_id])
        return job.model_copy(update={"run_id": run_id, "reused": finished is not None})

    def _pinned(self, job: Job) -> str | None:
        """A rerun stands on the parent run's own results, even if the code has changed since."""
        old = self._parent.kept(job.name) if self._parent else None
        same = old and digest([old.config, old.inputs]) == digest([job.config, job.inputs])
        return old.run_id if old and same else None


def _part(job: Job, shard: Shard) -> Job:
    label = f"shard-{shard.place + 1}"
    names = {"name": f"{job.name}/{label}-of-{shard.total}", "task": f"{job.task}/{label}"}
    return job.model_copy(update={**names, "shard": shard})
