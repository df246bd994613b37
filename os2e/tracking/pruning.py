"""Delete the user's runs, and the stage outputs, that nothing kept or registered is shown to need.

It may be killed at any point. Runs are first tagged, which hides them from os2e; then their files
go; and only then are they marked deleted. The next `prune` finishes with whatever is tagged.
"""

import logging
import shutil
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from mlflow.entities import ViewType

from os2e.environment import user_name
from os2e.errors import UserError
from os2e.tracking import runs
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.client import paged, search_runs
from os2e.tracking.experiments import all_experiments, first_name
from os2e.tracking.models import runs_behind
from os2e.tracking.owners import LOCAL
from os2e.tracking.store import Store
from os2e.tracking.tags import KEEP, OPENED_BY, OWNER, PIPELINE_RUNS, PRUNED, STAGE_RUNS, USER

_log = logging.getLogger(__name__)
_RETRY_WINDOW_MS = 3_600_000

StagesOf = Callable[[str], Iterable[str] | None]
"""The stage runs that a pipeline run uses, or None if its plan cannot be read."""


class Pruned(NamedTuple):
    runs: list[str]
    stage_runs: list[str]
    freed_bytes: int
    """On this disk."""


class _Survey(NamedTuple):
    runs: list[Any]
    stage_runs: list[Any]
    """These two are the user's own, and not yet pruned."""
    needed: set[str]
    """Runs of either kind, whoever's they are."""
    others: int
    """How many of the experiment's runs are other users'."""


def prune(
    store: Store, stages_of: StagesOf, *, keep: int | None, dry_run: bool, all_users: bool = False
) -> Pruned:
    """`keep` is how many of the newest finished runs to keep; None keeps all.

    Other users' runs are neither touched nor counted, unless with `all_users`.
    """
    owns = (lambda run: True) if all_users else partial(_is_own, store, user_name())
    runs.stop_orphans(store)
    survey = _survey(store, stages_of, keep, owns)
    if survey.others:
        _log.warning(
            'Left alone %d run(s) that are not of the user "%s"; --all-users prunes them too.',
            *(survey.others, user_name()),
        )
    unused = [r for r in survey.runs + survey.stage_runs if r.info.run_id not in survey.needed]
    if not dry_run:
        for run in unused:
            _hide(store, run)
        # A run that started meanwhile may have picked one of them, or a model been registered.
        survey = _survey(store, stages_of, None, owns)
        _reinstate(store, survey, stages_of)
        unused = [run for run in unused if run.info.run_id not in survey.needed]

    artifacts = {run.info.run_id: Artifacts(store, run.info.run_id) for run in unused}
    freed = _bytes_held_only_by(artifacts.values())
    for run_id, files in () if dry_run else artifacts.items():
        files.delete()
        shutil.rmtree(store.folder / "artifacts" / run_id, ignore_errors=True)
        store.client.delete_run(run_id)  # the row stays, with its settings and metrics
    run_ids, stage_ids = (
        [run.info.run_id for run in unused if (OPENED_BY in run.data.tags) == are_stages]
        for are_stages in (False, True)
    )
    return Pruned(run_ids, stage_ids, freed)


def _survey(
    store: Store, stages_of: StagesOf, keep: int | None, owns: Callable[[Any], bool]
) -> _Survey:
    # Stage runs are listed first, so that the run that opened each is among those listed next.
    stage_runs = list(
        search_runs(store.client, [store.stages_experiment], STAGE_RUNS, ViewType.ALL)
    )
    related = _runs_sharing(store, stage_runs)
    here = [run for run in related if run.info.experiment_id == store.runs_experiment]
    own, own_stages = (
        [run for run in some if not _is_gone(run) and owns(run)] for some in (here, stage_runs)
    )
    listed = list(filter(_is_listed, own))
    finished = [run for run in listed if run.info.status == "FINISHED"]
    kept = [*finished[:keep], *filter(_may_go_on, listed)]

    needed = {run.info.run_id for run in related} - {run.info.run_id for run in own}
    needed |= {run.info.run_id for run in kept} | _registered(store)
    needed |= {run.info.run_id for run in related + stage_runs if KEEP in run.data.tags}
    needed |= {run.data.tags[OPENED_BY] for run in stage_runs if run.info.run_id in needed}
    for run in related:
        if run.info.run_id in needed and not _is_gone(run):
            needed.update(_stages_used(run, stages_of))
    return _Survey(own, own_stages, needed, sum(not (_is_gone(r) or owns(r)) for r in here))


def _runs_sharing(store: Store, stage_runs: list[Any]) -> list[Any]:
    """The pipeline runs of every experiment that may use these stages, under any name."""
    experiments = {each.experiment_id: first_name(each) for each in all_experiments(store.client)}
    everywhere = list(search_runs(store.client, list(experiments), PIPELINE_RUNS, ViewType.ALL))
    openers = {run.data.tags[OPENED_BY] for run in stage_runs}
    stages_name = experiments[store.stages_experiment]
    sharing = {id_ for id_, name in experiments.items() if f"{name} stages" == stages_name}
    sharing |= {run.info.experiment_id for run in everywhere if run.info.run_id in openers}
    sharing.add(store.runs_experiment)
    return [run for run in everywhere if run.info.experiment_id in sharing]


def _registered(store: Store) -> set[str]:
    """The runs that the registry's versions come from, be they a pipeline's or a stage's."""
    versions = paged(store.client.search_model_versions)
    return {run_id for version in versions for run_id in runs_behind(version)}


def _stages_used(run: Any, stages_of: StagesOf) -> Iterable[str]:
    stages = stages_of(run.info.run_id)
    if stages is None and _is_listed(run) and run.info.status in ("RUNNING", "FINISHED"):
        raise UserError(
            f"the run {run.info.run_id[:8]} is still being planned, or its plan is lost; try "
            "again shortly, or delete that run in MLflow"
        )
    return stages or ()


def _is_own(store: Store, user: str, run: Any) -> bool:
    """In a home, which may have moved between machines, the login decides, if a run has one."""
    theirs: str | None = run.data.tags.get(USER)
    if store.is_own:
        return theirs is None or theirs.partition("@")[0] == user.partition("@")[0]
    return theirs == user


def _is_listed(run: Any) -> bool:
    return run.info.lifecycle_stage == "active" and PRUNED not in run.data.tags


def _is_gone(run: Any) -> bool:
    return run.info.lifecycle_stage == "deleted" and PRUNED in run.data.tags


def _may_go_on(run: Any) -> bool:
    """Whether it is running, or failed on a cluster so lately that KFP may retry it."""
    if run.info.status in ("RUNNING", "FINISHED"):
        return bool(run.info.status == "RUNNING")
    lately = time.time() * 1000 - (run.info.end_time or 0) < _RETRY_WINDOW_MS
    return lately and not run.data.tags[OWNER].startswith(LOCAL)


def _hide(store: Store, run: Any) -> None:
    if run.info.lifecycle_stage == "deleted":
        store.client.restore_run(run.info.run_id)  # a deleted run takes no tag
    store.client.set_tag(run.info.run_id, PRUNED, "true")


def _reinstate(store: Store, survey: _Survey, stages_of: StagesOf) -> None:
    """Bring back what is needed after all, whichever `prune` hid it."""
    for run in survey.runs + survey.stage_runs:
        run_id, is_stage = run.info.run_id, OPENED_BY in run.data.tags
        if run_id not in survey.needed or _is_listed(run):
            continue
        if PRUNED in run.data.tags and (is_stage or stages_of(run_id) is not None):
            store.client.delete_tag(run_id, PRUNED)
        elif is_stage:
            store.client.restore_run(run_id)


def _bytes_held_only_by(artifacts: Iterable[Artifacts]) -> int:
    """Runs share files by hard links, and a file is freed with its last link."""
    links: dict[int, list[Any]] = {}
    for path in (path for each in artifacts for path in each.folder.rglob("*") if path.is_file()):
        links.setdefault((stat := path.stat()).st_ino, []).append(stat)
    return sum(same[0].st_size for same in links.values() if len(same) == same[0].st_nlink)
