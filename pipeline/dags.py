"""The KFP pipelines. They only wire components together."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kfp import dsl

from os2e.pipeline import tasks
from os2e.pipeline.cluster import IMAGE, Cluster
from os2e.pipeline.presets import DEFAULT, all_presets
from os2e.pipeline.recipes import Recipe
from os2e.planning.planner import join_task


class Step(NamedTuple):
    """A task that runs once, and perhaps a loop over the items that it returns."""

    component: str
    tasks: str
    """The plan's tasks that it does, separated by spaces."""
    next_loop: str


def steps(recipe: Recipe) -> Iterator[Step]:
    """A recipe's components in order. A loop's shards are joined by the task that follows it."""
    step, loop = None, ""
    for component, (stage, *_) in recipe.components.items():
        joins = join_task(loop) if loop else ""
        if stage.fans_out:
            yield (step or Step(f"list-{component}", joins, ""))._replace(next_loop=component)
            step, loop = None, component
        else:
            yield from [step] if step else []
            step, loop = Step(component, f"{joins} {component}".strip(), ""), ""
    yield from [step] if step else []


def training_pipeline(recipe: Recipe, cluster: Cluster | None = None) -> Any:
    """For a `cluster`, or for this machine, where tasks take turns."""
    parallelism, shards = (cluster.parallelism, cluster.shards) if cluster else (1, 1)
    presets = json.dumps(all_presets(recipe.schema))

    def task(function: Callable[..., Any], name: str, **inputs: Any) -> Any:
        return _task(function, name, cluster, recipe.options_of(name), **inputs)

    @dsl.pipeline(name=recipe.name)
    def os2e(
        data: str, preset: str = DEFAULT, settings: str = "{}", rerun_of: str = "", stage: str = ""
    ) -> str:
        """Train on labelled data, and return the MLflow run's id.

        Args:
            data: s3:// class folders or label table. May be empty in a rerun.
            preset: The settings to start from: quick, best, paper or smoke.
            settings: YAML or JSON to lay over them, such as {seed: 1}.
            rerun_of: An MLflow run, whose data, settings and results to start from instead.
            stage: The stage of that run to do again, such as evaluate.
        """
        asked = {"data": data, "preset": preset, "rerun_of": rerun_of, "stage": stage}
        last = planned = task(
            tasks.plan, "plan", **asked, settings=settings, presets=presets, shards=shards
        )
        for name, own, loop in steps(recipe):
            last = task(
                tasks.run_jobs, name, run_id=planned.output, tasks=own, next_loop=loop
            ).after(last)
            # Loops are flat, and a task's only input is its item: inside a loop, `kfp.local`
            # silently replaces any parameter from outside with the item.
            if loop:
                with dsl.ParallelFor(last.output, name=loop, parallelism=parallelism) as item:
                    last = task(tasks.run_branch, loop, item=item)
        run_id: str = (
            task(tasks.finish, "finish", run_id=planned.output).after(last).outputs["Output"]
        )
        return run_id

    return os2e


def label_pipeline(cluster: Cluster) -> Any:
    """Labels an archive in S3, into Parquet."""

    @dsl.pipeline(name="os2e-predict", description="Label photos with a trained recogniser.")
    def os2e_predict(request: str) -> None:
        planned = _task(
            tasks.plan_labels,
            "plan-labels",
            cluster,
            ["plan"],
            request=request,
            shards=cluster.shards,
        )
        with dsl.ParallelFor(planned.output, name="label", parallelism=cluster.parallelism) as item:
            labelled = _task(tasks.label, "label", cluster, ["label"], task=item)
        _task(tasks.finish_labels, "finish-labels", cluster, ["finish"], request=request).after(
            labelled
        )

    return os2e_predict


def _task(
    function: Callable[..., Any],
    name: str,
    cluster: Cluster | None,
    options: list[str],
    **inputs: Any,
) -> Any:
    """KFP's cache is off: it sees neither the photos' content, nor code, nor a lost artifact."""
    component = dsl.component(
        function, base_image=IMAGE, install_kfp_package=False, artifact_previews=False
    )
    component.name = component.component_spec.name = name
    task = component(**inputs)
    if cluster:
        cluster.place(task, options)
    return task.set_caching_options(False)
