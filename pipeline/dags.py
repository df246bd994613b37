"""The shape that both training DAGs have: plan, a loop for each stage, finish. It only wires."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kfp import dsl

from os2e.components.finish import finish
from os2e.components.join import join
from os2e.components.plan import pending, plan
from os2e.pipeline.cluster import Cluster, placed
from os2e.pipeline.presets import DEFAULT, all_presets
from os2e.settings.layers import Schema


@dataclass(frozen=True)
class Dag:
    name: str
    schema: Schema
    stages: Mapping[str, Any]
    """Each stage's component, in order."""
    sharded: tuple[str, ...]

    def loops(self, shards: int = 1) -> Iterator[tuple[str, Any]]:
        for name, stage in self.stages.items():
            yield name, stage
            if shards > 1 and name in self.sharded:
                yield f"join-{name}", join

    def pipeline(self, cluster: Cluster | None = None) -> Any:
        """For a `cluster`, or for this machine, where tasks take turns."""
        parallelism, shards = (cluster.parallelism, cluster.shards) if cluster else (1, 1)
        presets = json.dumps(all_presets(self.schema))

        @dsl.pipeline(name=self.name)
        def os2e(
            data: str,
            preset: str = DEFAULT,
            settings: str = "{}",
            rerun_of: str = "",
            stage: str = "",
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
            planned = plan(**asked, settings=settings, presets=presets, shards=shards)
            previous = placed(planned, "plan", cluster)
            # Loops are flat, and a task's only input is its item: inside a loop, `kfp.local`
            # silently replaces any parameter from outside with the item.
            for name, component in self.loops(shards):
                left = placed(pending(run_id=planned.output, loop=name), "plan", cluster)
                left.after(previous).set_display_name(f"list {name}")
                with dsl.ParallelFor(left.output, name=name, parallelism=parallelism) as task:
                    previous = placed(component(task=task), name, cluster)
            finished = placed(finish(run_id=planned.output), "finish", cluster).after(previous)
            run_id: str = finished.outputs["Output"]
            return run_id

        return os2e
