"""The last task: give the pipeline run its metrics, curves, report and model, and close it."""

from os2e.components.declaration import component
from os2e.components.jobs import load_plan
from os2e.disk import link_tree
from os2e.evaluation.summary import Summary
from os2e.tracking import stages
from os2e.tracking.artifacts import SEAL, Artifacts
from os2e.tracking.store import connect


@component
def finish(run_id: str) -> str:
    """Close the MLflow run. Returns its id."""
    from os2e.components.tasks import run_task

    run_task("finish.finish_run", run_id)
    return run_id


def finish_run(run_id: str) -> None:
    store, plan = connect(), load_plan(run_id)
    artifacts = Artifacts(store, run_id)
    folder = artifacts.writable()
    for name in ("evaluate", "publish"):
        link_tree(stages.outputs(store, plan.job(name).run_id), folder)
        (folder / SEAL).unlink()
    artifacts.upload()
    store.log_metrics(run_id, Summary.load(folder / "summary.json").points())
    store.set_status(run_id, "FINISHED")
