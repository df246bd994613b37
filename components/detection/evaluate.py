"""Rank the test items with the bundle, measure it, and write the tables and the report."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace


@component
def evaluate(task: str) -> None:
    """Rank, evaluate and report."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


def work(job: Workspace) -> None:
    from os2e.detection.bundle import Bundle
    from os2e.detection.features import Featured
    from os2e.evaluation.detection.evidence import Evidence
    from os2e.evaluation.detection.report import render_report
    from os2e.evaluation.detection.results import evaluate, write_results

    bundle = Bundle(job.input("package") / "bundle")
    names, test = list(bundle.expansions), None
    if folders := job.inputs("test"):
        test = Featured(folders["labels"], folders["features"], names)
        test.collection.check_losses(1)
    evidence = Evidence(
        bundle,
        Featured(job.input("labels"), job.input("features"), names),
        test,
        spaces=dict(zip(names, job.inputs("kernels").values(), strict=True)),
        learnt=list(job.inputs("learn").values()),
        baselines=list(job.inputs("baselines").values()),
    )
    results = evaluate(evidence)
    write_results(results, evidence, job.output)
    (job.output / "report.html").write_text(render_report(results, evidence), encoding="utf-8")
