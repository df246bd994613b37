"""Estimate what a compiled pipeline asks of Argo, and refuse one that it could not hold.

The rules were read in the source of KFP 2.17 and Argo, and are not measurements.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict

from os2e.errors import UserError
from os2e.pipeline.cluster import Cluster
from os2e.pipeline.requests import RunRequest

WORKFLOW_KIB = 1024
"""Argo refuses a workflow whose spec and compressed status pass this, even in mid-run."""
_PARAMETER_KIB = 128
"""A task gets all its parameters as one argument of a command, which Linux limits."""
_SPEC_GROWTH = 2
"""Argo's spec is up to so many times the size of KFP's, as JSON."""
_STATUS_KIB, _STATUS_KIB_AN_ARTIFACT = 3, 0.1


class Estimate(NamedTuple):
    """Upper bounds for one KFP run, without retries."""

    pods: int
    workflow_kib: int
    parameter_kib: int

    def __str__(self) -> str:
        return f"up to {self.pods} pods, and about {self.workflow_kib} of Argo's {WORKFLOW_KIB} KiB"

    def check(self) -> None:
        """Refuse a run that would fail for its size."""
        if self.parameter_kib >= _PARAMETER_KIB:
            raise UserError(
                f"the request takes {self.parameter_kib} KiB, and a task can be given "
                f"{_PARAMETER_KIB}; sweep fewer values at once, or name fewer paths or descriptions"
            )
        if self.workflow_kib >= WORKFLOW_KIB:
            raise UserError(f"this run would take {self}; lower --parallelism or --shards")


def estimate(pipeline: Any, arguments: Mapping[str, str], loops: Mapping[str, int]) -> Estimate:
    """`loops` bounds the iterations of all the loops that have each name, taken together."""
    spec, platform = map(MessageToDict, (pipeline.pipeline_spec, pipeline.platform_spec))
    pods, status, parameters, left = 1, 0.0, 0.0, dict(loops)
    for task, component, loop in _tasks(spec["components"], spec["root"]):
        if "dag" in component:
            pods += 1
            continue
        count = left.pop(loop, 0) if loop else 1
        definitions = (component.get(f"{side}Definitions", {}) for side in ("input", "output"))
        artifacts = sum(len(each.get("artifacts", ())) for each in definitions)
        pods += count * (3 if loop else 2)  # an iteration has a driver of its own
        status += count * (_STATUS_KIB + _STATUS_KIB_AN_ARTIFACT * artifacts)
        parameters = max(parameters, _kib(task["inputs"]) + _kib(arguments))
    size = _SPEC_GROWTH * _kib([spec, platform, arguments]) + status
    return Estimate(pods, round(size), round(parameters))


def loop_bounds(requests: Sequence[RunRequest], cluster: Cluster) -> dict[str, int]:
    """The `loops` of `estimate` for a run or a sweep, if nothing is reused."""
    first, *others = (r.recipe.loop_tasks(r.settings, cluster.usable_shards) for r in requests)
    return {
        loop: sum(
            int(min(sum(run[loop] for run in batch), cluster.max_tasks))
            for batch in ([first], others)
        )
        for loop in first
    }


def _tasks(components: Any, parent: Any, loop: str = "") -> Iterator[tuple[Any, Any, str]]:
    """Each task at any depth, with its component and the name of any loop around it."""
    for task in parent["dag"]["tasks"].values():
        yield task, (component := components[task["componentRef"]["name"]]), loop
        if "dag" in component:
            name = task["taskInfo"]["name"] if "parameterIterator" in task else loop
            yield from _tasks(components, component, name)


def _kib(value: object) -> float:
    return len(json.dumps(value, separators=(",", ":"))) / 1024
