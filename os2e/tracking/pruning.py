"""Delete the user's runs, stage outputs and features that are shown to be of no more use.

It may be killed at any point. Runs are first tagged, which hides them from os2e; then their files
go; and only then are they marked deleted. The next `prune` finishes with whatever is tagged.
"""

import logging
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from mlflow.entities import ViewType

from os2e.environment import user_name
from os2e.errors import DamagedError, UserError
from os2e.features.store import ARCHIVE, FeatureStore, origin_of, shard_of, user_tag
from os2e.tracking import runs, stages
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.client import paged, search_runs
from os2e.tracking.experiments import all_experiments, first_name
from os2e.tracking.models import runs_behind
from os2e.tracking.owners import LOCAL
from os2e.tracking.store import Store
from os2e.tracking.tags import (
    KEEP,
    OPENED_BY,
    OWNER,
    PIPELINE_RUNS,
    PRUNED,
    STAGE,
    STAGE_RUNS,
    USER,
)

_log = logging.getLogger(__name__)
_RETRY_WINDOW_MS = 3_600_000

StagesOf = Callable[[str], Iterable[str] | None]
"""The stage runs that a pipeline run uses, or None if its plan cannot be read."""


class Pruned(NamedTuple):
    """What was deleted, or would be."""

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
    store: Store,
    stages_of: StagesOf,
    *,
    keep: int | None,
    dry_run: bool,
    all_users: bool = False,
    archives: bool = False,
) -> Pruned:
    """`keep` is how many of the newest finished runs to keep; None keeps all.

    Other users' runs are neither touched nor counted, unless with `all_users`. Features that were
    stored to label an archive stay, unless with `archives`.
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
    for run_id, own in () if dry_run else artifacts.items():
        own.delete()
        shutil.rmtree(store.folder / "artifacts" / run_id, ignore_errors=True)
        store.client.delete_run(run_id)  # the row stays, with its settings and metrics
    files = _unused_features(store, set(artifacts), all_users=all_users, archives=archives)
    local = (features.folder / name for features, name in files)
    freed += sum(path.stat().st_size for path in local if path.exists())
    for features, name in () if dry_run else files:
        features.delete(name)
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


def _unused_features(
    store: Store, doomed: set[str], *, all_users: bool, archives: bool
) -> list[tuple[FeatureStore, str]]:
    """The feature store's files that no stage run refers to, but for the `doomed` runs.

    A run under way has yet to refer to what it has stored or found, so then there are none.
    """
    # The home's store too, which `predict` fills.
    stores = {each.folder: each for each in (FeatureStore(), store.features)}
    # Files are listed first, so that whoever wrote one is among the runs listed next.
    files = [(features, name) for features in stores.values() for name in features.files()]
    places = {each.experiment_id: each.artifact_location for each in all_experiments(store.client)}
    sharing = [id_ for id_, place in places.items() if place == places[store.stages_experiment]]
    used: set[str] = set()
    for run in search_runs(store.client, sharing, f"tags.`{STAGE}` = 'features'", ViewType.ALL):
        if run.info.run_id in doomed or _is_gone(run):
            continue
        if run.info.status in ("SCHEDULED", "RUNNING"):
            _log.warning(
                "Left the feature store alone, as run %s is filling it.",
                run.data.tags[OPENED_BY][:8],
            )
            return []
        with suppress(DamagedError):  # such a run is never reused
            used |= stages.shards_used(store, run.info.run_id)

    def may_go(features: FeatureStore, name: str) -> bool:
        if not (origin := origin_of(name)) or shard_of(name) in used:
            return False
        is_own = all_users or store.is_own or origin[1] == user_tag()
        return is_own and (archives if origin[0] == ARCHIVE else features is store.features)

    return [(features, name) for features, name in files if may_go(features, name)]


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
    used = stages_of(run.info.run_id)
    if used is None and _is_listed(run) and run.info.status in ("RUNNING", "FINISHED"):
        raise UserError(
            f"the run {run.info.run_id[:8]} is still being planned, or its plan is lost; try "
            "again shortly, or delete that run in MLflow"
        )
    return used or ()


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
