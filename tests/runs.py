"""Ways to run the pipeline in tests: its components as plain functions, or the real command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from os2e.components.finish import finish
from os2e.components.jobs import Plan, load_plan
from os2e.components.plan import pending, plan
from os2e.evaluation.summary import Summary
from os2e.pipeline.photos import STAGES
from os2e.pipeline.presets import all_presets, load_settings
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import connect

OS2E = str(Path(sys.executable).with_name("os2e"))


@dataclass
class Run:
    plan: Plan
    folder: Path

    @property
    def summary(self):
        return Summary.load(self.folder / "summary.json")

    @property
    def bundle(self):
        return self.folder / "model" / "data" / "bundle"

    @property
    def redone(self):
        return {job.name for job in self.plan.jobs if not job.reused}

    @property
    def redone_stages(self):
        return {job.stage for job in self.plan.jobs if not job.reused}

    def output(self, job):
        return Artifacts(connect(), self.plan.job(job).run_id).folder


def only_plan(data, config, *assignments):
    settings = load_settings("quick", config, assignments).model_dump_json()
    run_id = plan.python_func(str(data), "quick", settings, json.dumps(all_presets()))
    return Run(load_plan(run_id), Artifacts(connect(), run_id).folder)


def run_components(data, config, *assignments):
    """Each component's function in the DAG's order, without KFP's processes around them."""
    run = only_plan(data, config, *assignments)
    for name, stage in STAGES.items():
        for task in pending.python_func(run.plan.run_id, name):
            stage.python_func(task)
    finish.python_func(run.plan.run_id)
    return run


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


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
