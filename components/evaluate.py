"""Measure the bundle on the test photos, and write the tables and the report."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.data.listing import Rejected
from os2e.inference.settings import FusionSettings
from os2e.records import Record


@component
def evaluate(task: str) -> None:
    """Evaluate and report."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    fusion: FusionSettings
    unlisted: list[Rejected]
    cpu_only: bool = False


def work(job: Workspace) -> None:
    from os2e.concepts.study import Study
    from os2e.data.pack import Pack
    from os2e.evaluation.evidence import Evidence
    from os2e.evaluation.report.page import render_report
    from os2e.evaluation.response_svm import ResponseBaselines
    from os2e.evaluation.results import evaluate, write_results
    from os2e.inference.readings import load_reading

    config, train, test = job.config(Config), Pack(job.input("train")), Pack(job.input("test"))
    held_out, rows = load_reading(job.inputs("val").values(), train.rows("val"))
    evidence = Evidence(
        bundle=job.input("package") / "bundle",
        device="cpu" if config.cpu_only else "auto",
        train=train,
        test=test,
        auxiliary={name: Pack(folder) for name, folder in job.inputs("auxiliary").items()},
        unlisted=config.unlisted,
        val_scores=held_out.scores,
        val_labels=train.labels()[rows],
        stored=load_reading(job.inputs("test").values(), test.rows("test"))[0],
        studies={name: Study.load(folder) for name, folder in job.inputs("select").items()},
        networks=job.inputs("networks"),
        baselines=ResponseBaselines.load(job.input("baselines") / "baselines.json"),
    )
    results = evaluate(evidence, config.fusion)
    write_results(results, evidence, job.output)
    (job.output / "report.html").write_text(render_report(results, evidence), encoding="utf-8")
