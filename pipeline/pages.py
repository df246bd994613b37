"""What KFP's UI shows of a task: its metrics, and a page of links to its jobs' runs in MLflow."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from os2e.environment import MLFLOW_UI
from os2e.planning.batches import Batch, RunJob
from os2e.planning.jobs import Job, Plan, load_plan
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.runs import RunSummary, read_run
from os2e.tracking.store import connect
from os2e.tracking.ui import run_page

_MAX_LISTED = 8
"""Of a job's inputs or files. A detector's bundle reads a job for each event."""


def task_outputs(
    batch: Batch,
    component: str,
    jobs: Sequence[RunJob],
    headlines: Mapping[str, Mapping[str, float]] | None = None,
) -> dict[str, Any]:
    """Its `page` in Markdown, `metrics`, `stage_runs` by stage, and the `url` of its first run.

    `headlines` are the metrics of the pipeline runs that it has finished.
    """
    store, by_run = connect(), defaultdict(list)
    for run_id, job in jobs:
        by_run[run_id].append(job)
    done = {job.run_id: read_run(store, job.run_id) for _, job in jobs}
    reused = sum(job.reused for _, job in jobs)
    metrics: dict[str, float] = {"jobs_computed": len(jobs) - reused, "jobs_reused": reused}
    stage_runs: dict[str, dict[str, str]] = defaultdict(dict)
    page = [f"## {component}"]
    for run_id in (run_ids := list(by_run) or batch.run_ids):
        plan, prefix = load_plan(run_id), f"{run_id[:8]}/" if len(batch.run_ids) > 1 else ""
        own = dict((headlines or {}).get(run_id, {}))
        page += ["", f"MLflow run: {_link(read_run(store, run_id).name, run_id, stage=False)}", ""]
        page += _table(plan, by_run[run_id], done) if by_run[run_id] else ["It has no job here."]
        page += _left_to_do(plan) if component == "plan" else []
        for job in by_run[run_id]:
            own |= {f"{job.name}/{name}": value for name, value in done[job.run_id].metrics.items()}
            stage_runs[job.stage][prefix + job.name] = job.run_id
        metrics |= {prefix + name: value for name, value in own.items()}
    url = _url(run_ids[0], stage=False)
    return {"page": "\n".join(page), "metrics": metrics, "stage_runs": stage_runs, "url": url}


def _table(plan: Plan, jobs: Iterable[Job], done: Mapping[str, RunSummary]) -> Iterator[str]:
    names = {job.run_id: job.name for job in plan.jobs}
    yield from ("| Job | Result | Inputs | Outputs | Metrics |", "|---|---|---|---|---|")
    for job in jobs:
        run = done[job.run_id]
        metrics, finished = dict(run.metrics), run.status == "FINISHED"
        took = f"{metrics.pop('seconds', 0):.0f} s" if finished else run.status.lower()
        read = job.parts or dict.fromkeys((job.inputs | job.unkeyed).values())
        files = Artifacts(connect(), job.run_id).names() if finished else []
        cells = (
            _link(job.name, job.run_id),
            "reused" if job.reused else took,
            _some([_link(names[run_id], run_id) for run_id in read]),
            _some(list(dict.fromkeys(_text("".join(file.partition("/")[:2])) for file in files))),
            ", ".join(f"{_text(name)} {_number(value)}" for name, value in metrics.items()),
        )
        yield f"| {' | '.join(cells)} |"


def _left_to_do(plan: Plan) -> Iterator[str]:
    counts = Counter((job.component, job.reused) for job in plan.jobs)
    yield from ("", "| Component | Jobs to do | Jobs reused |", "|---|---|---|")
    for name in dict.fromkeys(job.component for job in plan.jobs):
        yield f"| {name} | {counts[name, False]} | {counts[name, True]} |"
    for note in plan.notes:
        yield from ("", _text(note))


def _url(run_id: str, *, stage: bool) -> str:
    """A browser may not reach MLflow by the address that pods use."""
    store = connect()
    return run_page(store, os.environ.get(MLFLOW_UI) or store.uri, run_id, stage=stage)


def _link(caption: str, run_id: str, *, stage: bool = True) -> str:
    return f"[{_text(caption)}]({_url(run_id, stage=stage)})"


def _some(cells: list[str]) -> str:
    more = len(cells) - _MAX_LISTED
    return ", ".join(cells[:_MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else f"{value:.3g}"


def _text(text: str) -> str:
    """Users' words, which Markdown is not to read as markup."""
    return re.sub(r"[][\\`*_<>&|~!#():]", r"\\\g<0>", " ".join(text.split()))
