"""Several runs as one KFP pipeline."""

from collections.abc import Sequence
from typing import Any

from kfp import dsl

from os2e.errors import UserError
from os2e.pipeline.cluster import Cluster
from os2e.pipeline.dags import training_pipeline
from os2e.pipeline.requests import RunRequest

_MAX_SWEEP = 12
"""Kubernetes stores a whole workflow as one object, of limited size."""


def sweep_pipeline(requests: Sequence[RunRequest], cluster: Cluster) -> Any:
    """One pipeline for all `requests`. The first runs alone, so the others reuse its stages."""
    if len(requests) > _MAX_SWEEP:
        raise UserError(f"a cluster takes sweeps of up to {_MAX_SWEEP} runs, not {len(requests)}")
    one_run = training_pipeline(requests[0].recipe, cluster)

    @dsl.pipeline(name="os2e-sweep")
    def sweep() -> None:
        first = one_run(**requests[0].parameters()).set_caching_options(False)
        for request in requests[1:]:
            later = one_run(**request.after(first.output).parameters())
            later.set_caching_options(False).after(first)

    return sweep
