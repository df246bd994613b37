"""The KFP pipelines. They only wire components together.

A loop's outputs are wired to nothing, as `Collected` fails on a loop that is empty: what follows
a loop finds its results through the plan. Inside a loop, `kfp.local` silently replaces a parameter
from an outer task with the item, so only artifacts cross into one.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

from kfp import dsl

from os2e.pipeline import tasks
from os2e.pipeline.cluster import IMAGE, MIN_TASKS, Cluster
from os2e.pipeline.presets import DEFAULT, all_presets
from os2e.pipeline.recipes import Recipe
from os2e.pipeline.requests import RunRequest, sweep_parameter
from os2e.settings.schema import Settings

_NAMES: dict[object, str] = {tasks.evaluate_detectors: "evaluate"}


class _Tasks:
    """Adds tasks to the pipeline being defined: for a `cluster`, or to take turns here."""

    def __init__(self, cluster: Cluster | None, options_of: Callable[[str], list[str]]) -> None:
        self._cluster, self._options_of = cluster, options_of

    def add(self, function: Callable[..., Any], *upstream: Any, **parameters: Any) -> Any:
        """A task whose inputs are the like-named outputs of the `upstream` tasks."""
        component = dsl.component(
            function, base_image=IMAGE, install_kfp_package=False, artifact_previews=False
        )
        name = component.name = component.component_spec.name = _NAMES.get(function, component.name)
        offered = {key: output for task in upstream for key, output in task.outputs.items()}
        inputs = {key: offered[key] for key in component.component_spec.inputs if key in offered}
        task = component(kfp_run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **inputs, **parameters)
        if self._cluster:
            self._cluster.place(task, self._options_of(name))
        return task.set_display_name(name).set_caching_options(False)

    def loop(self, name: str, lister: Any) -> Any:
        """A loop over what the task `lister` returns. `kfp.local` takes no other output."""
        at_once = self._cluster.parallelism if self._cluster else 1
        return dsl.ParallelFor(lister.outputs["Output"], name=name, parallelism=at_once)


def _photos(dag: _Tasks, plan: Any, responses: Any) -> Any:
    select = dag.add(tasks.select, plan).after(responses)
    soft_codes = dag.add(tasks.soft_codes, select)
    with dag.loop("finetune", soft_codes) as item:
        finetune = dag.add(tasks.finetune, plan, select, soft_codes, item=item)
    with dag.loop("infer", select) as item:
        infer = dag.add(tasks.infer, plan, select, item=item).after(finetune)
    fuse = dag.add(tasks.fuse, plan, select).after(infer)
    return dag.add(tasks.evaluate, select, fuse)


def _detection(dag: _Tasks, plan: Any, responses: Any) -> Any:
    kernels = dag.add(tasks.kernels, plan).after(responses)
    with dag.loop("learn", kernels) as item:
        learn = dag.add(tasks.learn, kernels, item=item)
    return dag.add(tasks.evaluate_detectors, plan, kernels).after(learn)


def _training(recipe: Recipe, cluster: Cluster | None, **request: Any) -> Any:
    """The DAG of either kind of run. Returns the channel that holds the MLflow run's id."""
    dag = _Tasks(cluster, recipe.options_of)
    plan = dag.add(
        tasks.plan,
        **request,
        presets=json.dumps(all_presets(recipe.schema)),
        shards=cluster.usable_shards if cluster else 1,
        max_tasks=cluster.max_tasks if cluster else MIN_TASKS,
    )
    with dag.loop("responses", plan) as item:
        responses = dag.add(tasks.responses, plan, item=item)
    rest = _photos if recipe.schema is Settings else _detection
    return rest(dag, plan, responses).outputs["Output"]


def training_pipeline(recipe: Recipe, cluster: Cluster | None = None) -> Any:
    """One run, for a `cluster` or for this machine."""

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
        run_id: str = _training(recipe, cluster, **asked, settings=settings, sweep="[{}]")
        return run_id

    return os2e


def sweep_pipeline(requests: Sequence[RunRequest], cluster: Cluster) -> Any:
    """The first request runs alone. The others, which reuse its stages, share a second pass."""
    first, *others = requests
    one_run = training_pipeline(first.recipe, cluster)

    @dsl.pipeline(name="other-values")
    def other_values(first_run: str) -> None:
        asked = first.after(first_run).parameters()
        _training(first.recipe, cluster, **asked, sweep=sweep_parameter(first, others))

    @dsl.pipeline(name="os2e-sweep")
    def sweep() -> None:
        alone = one_run(**first.parameters())
        alone.set_display_name("first-value").set_caching_options(False)
        other_values(first_run=alone.output).set_caching_options(False)

    return sweep


def pipeline_for(requests: Sequence[RunRequest], cluster: Cluster) -> tuple[Any, dict[str, str]]:
    """The pipeline that carries out these requests as one KFP run, and its arguments."""
    if len(requests) > 1:
        return sweep_pipeline(requests, cluster), {}
    return training_pipeline(requests[0].recipe, cluster), requests[0].parameters()


def label_pipeline(cluster: Cluster) -> Any:
    """Labels an archive in S3, into Parquet."""
    dag = _Tasks(cluster, lambda name: [name.removesuffix("-labels")])

    @dsl.pipeline(name="os2e-predict", description="Label photos with a trained recogniser.")
    def os2e_predict(request: str) -> None:
        plan = dag.add(tasks.plan_labels, request=request, shards=cluster.usable_shards)
        with dag.loop("label", plan) as shard:
            label = dag.add(tasks.label, request=request, shard=shard)
        dag.add(tasks.finish_labels, request=request).after(label)

    return os2e_predict
