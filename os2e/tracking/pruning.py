"""Delete the runs, and the artifacts, that no kept run or registered model needs."""

import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from mlflow.entities import ViewType

from os2e.errors import UserError
from os2e.tracking import runs
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.owners import LOCAL, OWNER
from os2e.tracking.stages import OPENED_BY
from os2e.tracking.store import Store, paged

KEEP_TAG = "keep"
_PRUNED = "os2e.pruned"
_RETRY_WINDOW_MS = 3_600_000

StagesOf = Callable[[str], Iterable[str] | None]
"""The stage runs that a pipeline run uses, or None if its plan cannot be read."""


class Pruned(NamedTuple):
    runs: list[str]
    stage_runs: list[str]
    freed_bytes: int
    """On this disk."""


def prune(store: Store, stages_of: StagesOf, *, keep: int | None, dry_run: bool) -> Pruned:
    """`keep` is how many of the newest finished runs to keep; None keeps all."""
    runs.stop_orphans(store)
    stage_runs = _unpruned(store, store.stages_experiment, f"tags.`{OPENED_BY}` != ''")
    doomed, needed = _survey(store, stages_of, keep)
    unused = [run for run in stage_runs if run.info.run_id not in needed]
    if not dry_run:
        # A run that starts now may pick one of them: hide them, look again, and only then delete.
        hidden = [run.info.run_id for run in unused if run.info.lifecycle_stage == "active"]
        wanted = set(hidden)
        try:
            for run_id in hidden:
                store.client.delete_run(run_id)
            wanted = _survey(store, stages_of, keep)[1]
        finally:
            for run_id in wanted.intersection(hidden):
                store.client.restore_run(run_id)
        unused = [run for run in unused if run.info.run_id not in wanted]

    run_ids, stage_ids = ([run.info.run_id for run in group] for group in (doomed, unused))
    artifacts = {run_id: Artifacts(store, run_id) for run_id in run_ids + stage_ids}
    freed = _bytes_held_only_by(artifacts.values())
    if not dry_run:
        for run_id, files in artifacts.items():
            files.delete()
            _mark_pruned(store, run_id)
            with suppress(OSError):
                shutil.rmtree(store.folder / "artifacts" / run_id)
    return Pruned(run_ids, stage_ids, freed)


def _survey(store: Store, stages_of: StagesOf, keep: int | None) -> tuple[list[Any], set[str]]:
    """The pipeline runs to delete, and the stage runs that the others need."""
    found = _unpruned(store, store.runs_experiment, runs.PIPELINE_RUNS)
    active = [run for run in found if run.info.lifecycle_stage == "active"]
    kept = {run.info.run_id for run in [r for r in active if r.info.status == "FINISHED"][:keep]}
    kept |= {run.info.run_id for run in active if KEEP_TAG in run.data.tags or _may_go_on(run)}
    sources = [f"{v.run_id} {v.source}" for v in paged(store.client.search_model_versions)]
    kept |= {r.info.run_id for r in found if any(r.info.run_id in source for source in sources)}

    needed: set[str] = set()
    for run in (run for run in found if run.info.run_id in kept):
        stages = stages_of(run.info.run_id)
        if stages is None and run.info.status in ("RUNNING", "FINISHED"):
            raise UserError(
                f"the run {run.info.run_id[:8]} is still being planned, or its plan is lost; try "
                "again shortly, or delete that run in MLflow"
            )
        needed.update(stages or ())
    return [run for run in found if run.info.run_id not in kept], needed


def _may_go_on(run: Any) -> bool:
    """Whether it is running, or failed on a cluster so lately that KFP may retry it."""
    if run.info.status in ("RUNNING", "FINISHED"):
        return bool(run.info.status == "RUNNING")
    lately = time.time() * 1000 - (run.info.end_time or 0) < _RETRY_WINDOW_MS
    return lately and not run.data.tags[OWNER].startswith(LOCAL)


def _unpruned(store: Store, experiment: str, query: str) -> list[Any]:
    found = store.search(experiment, query, ViewType.ALL)
    return [run for run in found if _PRUNED not in run.data.tags]


def _mark_pruned(store: Store, run_id: str) -> None:
    """The row stays among MLflow's deleted runs, with its settings and metrics."""
    store.client.restore_run(run_id)  # a deleted run takes no tag
    store.client.set_tag(run_id, _PRUNED, "true")
    store.client.delete_run(run_id)


def _bytes_held_only_by(artifacts: Iterable[Artifacts]) -> int:
    """Runs share files by hard links, and a file is freed with its last link."""
    links: dict[int, list[Any]] = {}
    for path in (path for each in artifacts for path in each.folder.rglob("*") if path.is_file()):
        links.setdefault((stat := path.stat()).st_ino, []).append(stat)
    return sum(same[0].st_size for same in links.values() if len(same) == same[0].st_nlink)
