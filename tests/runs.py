"""Ways to run the pipeline in tests: its components as plain functions, or the real command."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from os2e.evaluation.summary import load_summary
from os2e.pipeline.cluster import MIN_TASKS
from os2e.pipeline.detection import DETECTION
from os2e.pipeline.photos import PHOTOS
from os2e.pipeline.plan import plan_runs
from os2e.pipeline.presets import all_presets, load_settings
from os2e.pipeline.requests import RunRequest, detection_requests, rerun_requests
from os2e.pipeline.steps import run_last_step, run_step
from os2e.planning.batches import Batch
from os2e.planning.jobs import Plan, load_plan
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import connect

OS2E = str(Path(sys.executable).with_name("os2e"))
BOTH_VIEWS = ("streams.objects.ratios=null", "streams.scenes.ratios=null")


@dataclass
class Run:
    plan: Plan
    folder: Path

    @property
    def summary(self):
        return load_summary(self.folder / "summary.json")

    @property
    def bundle(self):
        return self.folder / "model" / "data" / "bundle"

    @property
    def redone(self):
        return {job.name for job in self.plan.jobs if not job.reused}

    @property
    def redone_stages(self):
        return {job.stage for job in self.plan.jobs if not job.reused}

    @property
    def items(self):
        """How many were encoded, and how many came from the feature store."""
        metrics = connect().client.get_run(self.plan.run_id).data.metrics
        return metrics["items_encoded"], metrics["items_reused"]

    @property
    def batch(self):
        return Batch(run_ids=[self.plan.run_id], max_tasks=MIN_TASKS)

    def output(self, job):
        return Artifacts(connect(), self.plan.job(job).run_id).folder


def only_plan(data, config, *assignments, shards=1):
    return _planned(
        RunRequest(load_settings("quick", config, assignments), "quick", str(data)), shards
    )


def run_components(data, config, *assignments, shards=1):
    return carried_out(only_plan(data, config, *assignments, shards=shards))


def run_detection(data, *assignments, config=None, preset="quick", shards=1, **given):
    (request,) = detection_requests(str(data), preset, config, assignments, **given)
    return carried_out(_planned(request, shards))


def plan_rerun(run, stage, *assignments):
    return _planned(*rerun_requests(run.plan.run_id, stage, None, assignments), 1)


def _planned(request, shards):
    return run_of(*planned_batch(request, shards=shards).run_ids)


def run_of(run_id):
    return Run(load_plan(run_id), Artifacts(connect(), run_id).folder)


def planned_batch(request, sweep="[{}]", shards=1, max_tasks=MIN_TASKS):
    presets = json.dumps(all_presets(request.recipe.schema))
    asked = {**request.parameters(), "sweep": sweep, "presets": presets}
    return Batch(**plan_runs(**asked, shards=shards, max_tasks=max_tasks))


def carried_out(run, until=None):
    carry_out(run.batch, until)
    return run


def carry_out(batch, until=None):
    """Each component's work in the DAG's order, without KFP. Returns what its tasks showed."""
    detects = any(job.stage == "learn" for job in load_plan(batch.run_ids[0]).jobs)
    *components, last = (DETECTION if detects else PHOTOS).components.items()
    shown = {}
    for name, (stage, *_) in components:
        if name == until:
            return shown
        for item in batch.items(name) if stage.fans_out else [""]:
            shown[item or name] = run_step(batch.model_dump(), name, item, "")
    return shown | {last[0]: run_last_step(batch.model_dump(), os.devnull)}


def command(*arguments, status=0, cwd=None, **environment):
    done = subprocess.run(
        [OS2E, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
    )
    assert done.returncode == status, done.stderr
    return done


def started(*arguments, **environment):
    """The command in a process group of its own, as a shell would start it."""
    return subprocess.Popen(
        [OS2E, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        start_new_session=True,
    )


def wait_until(condition, process=None):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def open_runs():
    store = connect()
    experiments = (store.runs_experiment, store.stages_experiment)
    found = [run.info for experiment in experiments for run in store.search(experiment, "")]
    return {run.run_id for run in found if run.status in ("RUNNING", "SCHEDULED")}


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
