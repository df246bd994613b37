"""The photo DAG. It only wires: `components/photo_jobs.py` says what each task reads."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from kfp import dsl

from os2e.components.baselines import baselines
from os2e.components.evaluate import evaluate
from os2e.components.finetune import finetune
from os2e.components.finish import finish
from os2e.components.fuse import fuse
from os2e.components.infer import infer
from os2e.components.ingest import ingest
from os2e.components.join import join
from os2e.components.package import package
from os2e.components.plan import pending, plan
from os2e.components.probe import probe
from os2e.components.publish import publish
from os2e.components.responses import responses
from os2e.components.select import select
from os2e.components.soft_codes import soft_codes
from os2e.components.source import source
from os2e.errors import UserError
from os2e.pipeline.cluster import Cluster, placed
from os2e.pipeline.orders import Order
from os2e.pipeline.presets import DEFAULT, all_presets

STAGES = {
    "ingest": ingest,
    "source": source,
    "responses": responses,
    "select": select,
    "soft-codes": soft_codes,
    "probe": probe,
    "finetune": finetune,
    "infer": infer,
    "baselines": baselines,
    "fuse": fuse,
    "package": package,
    "evaluate": evaluate,
    "publish": publish,
}
_SHARDED = ("responses", "infer")
_MAX_SWEEP = 12
"""Kubernetes stores a whole workflow as one object, of limited size."""


def loops(shards: int = 1) -> Iterator[tuple[str, Any]]:
    """The DAG's loops in order, each with its component."""
    for name, stage in STAGES.items():
        yield name, stage
        if shards > 1 and name in _SHARDED:
            yield f"join-{name}", join


def photo_pipeline(cluster: Cluster | None = None) -> Any:
    """The DAG: for a `cluster`, or for this machine, where tasks take turns."""
    parallelism, shards = (cluster.parallelism, cluster.shards) if cluster else (1, 1)

    @dsl.pipeline(name="os2e")
    def os2e(
        data: str, preset: str = DEFAULT, settings: str = "{}", rerun_of: str = "", stage: str = ""
    ) -> str:
        """Train an event recogniser on labelled photos, and return its MLflow run's id.

        Args:
            data: s3:// class folders or label table. May be empty in a rerun.
            preset: The settings to start from: quick, best, paper or smoke.
            settings: YAML or JSON to lay over them, such as {training: {epochs: 8}}.
            rerun_of: An MLflow run, whose data, settings and results to start from instead.
            stage: The stage of that run to do again, such as finetune/scenes.
        """
        asked = {"data": data, "preset": preset, "rerun_of": rerun_of, "stage": stage}
        planned = plan(**asked, settings=settings, presets=json.dumps(all_presets()), shards=shards)
        previous = placed(planned, "plan", cluster)
        # Loops are flat, and a task's only input is its item: inside a loop, `kfp.local` silently
        # replaces any parameter from outside with the item.
        for name, component in loops(shards):
            left = placed(pending(run_id=planned.output, loop=name), "plan", cluster)
            left.after(previous).set_display_name(f"list {name}")
            with dsl.ParallelFor(left.output, name=name, parallelism=parallelism) as task:
                previous = placed(component(task=task), name, cluster)
        finished = placed(finish(run_id=planned.output), "finish", cluster).after(previous)
        run_id: str = finished.outputs["Output"]
        return run_id

    return os2e


def sweep_pipeline(orders: Sequence[Order], cluster: Cluster) -> Any:
    """The first run goes alone, so that the others find the stages that they share finished."""
    if len(orders) > _MAX_SWEEP:
        raise UserError(f"a cluster takes sweeps of up to {_MAX_SWEEP} runs, not {len(orders)}")
    one_run = photo_pipeline(cluster)

    @dsl.pipeline(name="os2e-sweep")
    def sweep() -> None:
        first = one_run(**orders[0].parameters()).set_caching_options(False)
        for order in orders[1:]:
            one_run(**order.after(first.output).parameters()).set_caching_options(False).after(
                first
            )

    return sweep
