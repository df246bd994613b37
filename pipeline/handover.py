"""The body of every task: have another process do the work, and fill KFP's artifacts.

In a pod, that process is a child. On one machine it is `os2e run`, which has torch and MLflow
loaded already; a fresh process would spend seconds on that for each task. This module imports
nothing heavy, to keep the hand-over cheap.
"""

import json
import os
import sys
from collections.abc import Mapping
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from kfp.dsl import HTML, Artifact, Markdown, Metrics

from os2e.environment import in_task_process
from os2e.pipeline.pod import call, call_with_retries

HOST_SOCKET = "OS2E_HOST_SOCKET"


def run_task(function: str, *arguments: Any) -> Any:
    """Call `function`, given as "module.name" within `os2e.pipeline`, on JSON-like values."""
    address = os.environ.get(HOST_SOCKET)
    if not address:
        return (call_with_retries if in_task_process() else call)(function, *arguments)
    with Client(address) as host:
        host.send_bytes(json.dumps([function, *arguments]).encode())
        reply = json.loads(host.recv_bytes())
    return reply["result"] if "result" in reply else sys.exit("the run has stopped")


def run_component(
    name: str,
    upstream: Artifact | dict[str, Any],
    metrics: Metrics,
    summary: Markdown,
    outputs: Mapping[str, Artifact],
    *,
    item: str = "",
    lists: str = "",
) -> list[str]:
    """Do a component's jobs, or those of one `item` of its loop. Returns the items of `lists`.

    `upstream` is any of its inputs, or else the batch that those name. `outputs` are by stage.
    """
    batch = upstream if isinstance(upstream, dict) else _batch_of(upstream)
    done = run_task("steps.run_step", batch, name, item, lists)
    _fill(done, batch, metrics, summary, outputs)
    return list(done["items"])


def run_last_component(
    upstream: Artifact, metrics: Metrics, summary: Markdown, model: Artifact, report: HTML
) -> str:
    """`run_component` for `evaluate`, which also closes the runs. Returns the last one's id."""
    done = run_task("steps.run_last_step", batch := _batch_of(upstream), report.path)
    _fill(done, batch, metrics, summary, {"publish": model})
    return str(batch["run_ids"][-1])


def _batch_of(artifact: Artifact) -> dict[str, Any]:
    return dict(json.loads(Path(artifact.path).read_bytes())["batch"])


def _fill(
    done: dict[str, Any],
    batch: dict[str, Any],
    metrics: Metrics,
    summary: Markdown,
    outputs: Mapping[str, Artifact],
) -> None:
    Path(summary.path).write_text(done["page"], encoding="utf-8")
    metrics.metadata.update(done["metrics"])
    for stage, artifact in outputs.items():
        references = {"batch": batch, "stage_runs": done["stage_runs"].get(stage, {})}
        Path(artifact.path).write_text(json.dumps(references, indent=1))
        artifact.metadata["mlflow_url"] = done["url"]
