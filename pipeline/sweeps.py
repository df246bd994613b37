"""Several runs as one KFP pipeline."""

from collections.abc import Sequence
from typing import Any

from kfp import dsl

from os2e.errors import UserError
from os2e.pipeline.cluster import Cluster
from os2e.pipeline.orders import Order

_MAX_SWEEP = 12
"""Kubernetes stores a whole workflow as one object, of limited size."""


def sweep_pipeline(orders: Sequence[Order], cluster: Cluster) -> Any:
    """The first run goes alone, so that the others find the stages that they share finished."""
    if len(orders) > _MAX_SWEEP:
        raise UserError(f"a cluster takes sweeps of up to {_MAX_SWEEP} runs, not {len(orders)}")
    one_run = orders[0].dag.pipeline(cluster)

    @dsl.pipeline(name="os2e-sweep")
    def sweep() -> None:
        first = one_run(**orders[0].parameters()).set_caching_options(False)
        for order in orders[1:]:
            later = one_run(**order.after(first.output).parameters())
            later.set_caching_options(False).after(first)

    return sweep
