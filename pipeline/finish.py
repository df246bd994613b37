"""Give a pipeline run its metrics, curves, report and model, and close it."""

import json
import shutil

from os2e.evaluation.summary import load_summary
from os2e.features.filling import References
from os2e.files.disk import link_tree
from os2e.outages import patience
from os2e.planning.execution import ENCODED
from os2e.planning.jobs import Plan, load_plan
from os2e.planning.stage import Input
from os2e.tracking import stages
from os2e.tracking.artifacts import SEAL, Artifacts
from os2e.tracking.runs import SETTINGS
from os2e.tracking.store import Store, connect


@patience()
def finish_run(run_id: str, report_path: str) -> dict[str, float]:
    """Copy the report to `report_path` too, and return the headline metrics."""
    store, plan = connect(), load_plan(run_id)
    artifacts = Artifacts(store, run_id)
    folder = artifacts.fetch(SETTINGS).parent
    for name in ("evaluate", "publish"):
        link_tree(stages.outputs(store, plan.job(name).run_id), folder)
        (folder / SEAL).unlink()
    (folder / ENCODED).unlink(missing_ok=True)
    artifacts.seal()
    summary = load_summary(folder / "summary.json")
    store.log_metrics(run_id, [*summary.points(), *_item_counts(store, plan)])
    shutil.copyfile(folder / "report.html", report_path)
    store.set_status(run_id, "FINISHED")
    return summary.metrics


def _item_counts(store: Store, plan: Plan) -> list[tuple[str, int, float]]:
    """How many distinct items this run encoded, and how many it took from the store alone."""
    files = (Artifacts(store, job.run_id).fetch(ENCODED) for job in plan.jobs if not job.reused)
    encoded = {
        digest for file in files if file.exists() for digest in json.loads(file.read_bytes())
    }
    filled = (job for job in plan.jobs if job.stage == "features" and job.shard.total == 1)
    every = {d for job in filled for d in Input[References](run_id=job.run_id).read().digests}
    return [("items_encoded", 0, len(every & encoded)), ("items_reused", 0, len(every - encoded))]
