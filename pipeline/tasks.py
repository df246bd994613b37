"""The bodies of the KFP components. KFP copies each one's source, so they only hand a call over."""

from kfp.dsl import HTML, Metrics, Output


def plan(
    data: str, preset: str, settings: str, rerun_of: str, stage: str, presets: str, shards: int
) -> str:
    """Open the MLflow run and plan its jobs. Returns the run's id."""
    from os2e.pipeline.handover import run_task

    return str(run_task("plan.plan_run", data, preset, settings, rerun_of, stage, presets, shards))


def run_jobs(run_id: str, tasks: str, next_loop: str) -> list[str]:
    """Do this component's jobs. Returns the items of the loop that follows it, if one does."""
    from os2e.pipeline.handover import run_task

    return list(run_task("plan.run_tasks", run_id, tasks, next_loop))


def run_branch(item: str) -> None:
    """Do the jobs of one branch or shard."""
    from os2e.pipeline.handover import run_task

    run_task("plan.run_tasks", *item.split())


def finish(run_id: str, metrics: Output[Metrics], report: Output[HTML]) -> str:
    """Close the MLflow run, and show its metrics and report in KFP. Returns its id."""
    from os2e.pipeline.handover import run_task

    for name, value in run_task("finish.finish_run", run_id, report.path).items():
        metrics.log_metric(name, value)
    return run_id


def plan_labels(request: str, shards: int) -> list[str]:
    """List the archive. Returns the shards that have work left."""
    from os2e.pipeline.handover import run_task

    return list(run_task("labels.plan_shards", request, shards))


def label(task: str) -> None:
    """Label one shard."""
    from os2e.pipeline.handover import run_task

    run_task("labels.label_shard", task)


def finish_labels(request: str) -> None:
    """Mark the labels complete."""
    from os2e.pipeline.handover import run_task

    run_task("labels.finish_labelling", request)
