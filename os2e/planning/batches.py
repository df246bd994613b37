"""The pipeline runs that one pass through the DAG carries out, and their loops' tasks."""

from collections import defaultdict
from typing import NamedTuple

from os2e.planning.jobs import Job, load_plan
from os2e.records import Record


class RunJob(NamedTuple):
    """A job, and the pipeline run whose plan it is in."""

    pipeline_run_id: str
    job: Job


class Batch(Record):
    """One pipeline run, or the later values of a sweep."""

    run_ids: list[str]
    max_tasks: int
    """Of each loop. Past so many branches, a task takes several."""

    def jobs(self, component: str, item: str = "") -> list[RunJob]:
        """All a component's jobs, or those that are left to one of its loop's `items`."""
        if item:
            return self._tasks(component)[int(item.partition(":")[0]) - 1]
        plans = map(load_plan, self.run_ids)
        return [
            RunJob(p.run_id, job) for p in plans for job in p.jobs if job.component == component
        ]

    def items(self, loop: str) -> list[str]:
        """A loop's tasks, as their number and a caption: "2: finetune/scenes/knowledge"."""
        items = []
        for number, jobs in enumerate(self._tasks(loop), start=1):
            (_, first), *others = dict.fromkeys((run_id, job.task) for run_id, job in jobs)
            items.append(f"{number}: {first}" + (f" and {len(others)} more" if others else ""))
        return items

    def _tasks(self, loop: str) -> list[list[RunJob]]:
        """Branches are dealt in turn, as neighbours tend to cost alike."""
        places: dict[tuple[str, str], int] = {}
        tasks = defaultdict(list)
        for each in self.jobs(loop):
            if not each.job.reused:
                place = places.setdefault((each.pipeline_run_id, each.job.task), len(places))
                tasks[place % self.max_tasks].append(each)
        return list(tasks.values())
