"""The last task: give the pipeline run its metrics, curves, report and model, and close it."""

import shutil

from kfp.dsl import HTML, Metrics, Output

from os2e.components.declaration import component
from os2e.components.jobs import load_plan
from os2e.disk import link_tree
from os2e.evaluation.summary import load_summary
from os2e.outages import patience
from os2e.tracking import stages
from os2e.tracking.artifacts import SEAL, Artifacts
from os2e.tracking.runs import SETTINGS
from os2e.tracking.store import connect


@component
def finish(run_id: str, metrics: Output[Metrics], report: Output[HTML]) -> str:
    """Close the MLflow run, and show its metrics and report in KFP. Returns its id."""
    from os2e.components.tasks import run_task

    for name, value in run_task("finish.finish_run", run_id, report.path).items():
        metrics.log_metric(name, value)
    return run_id


@patience()
def finish_run(run_id: str, report_path: str) -> dict[str, float]:
    store, plan = connect(), load_plan(run_id)
    artifacts = Artifacts(store, run_id)
    folder = artifacts.fetch(SETTINGS).parent
    for name in ("evaluate", "publish"):
        link_tree(stages.outputs(store, plan.job(name).run_id), folder)
        (folder / SEAL).unlink()
    artifacts.seal()
    summary = load_summary(folder / "summary.json")
    store.log_metrics(run_id, summary.points())
    shutil.copyfile(folder / "report.html", report_path)
    store.set_status(run_id, "FINISHED")
    return summary.metrics
