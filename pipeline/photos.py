"""The photo DAG. It only wires: `components/photo_jobs.py` says what each task reads."""

import json
from typing import Any

from kfp import dsl

from os2e.components.baselines import baselines
from os2e.components.evaluate import evaluate
from os2e.components.finetune import finetune
from os2e.components.finish import finish
from os2e.components.fuse import fuse
from os2e.components.infer import infer
from os2e.components.ingest import ingest
from os2e.components.package import package
from os2e.components.plan import pending, plan
from os2e.components.probe import probe
from os2e.components.publish import publish
from os2e.components.responses import responses
from os2e.components.select import select
from os2e.components.soft_codes import soft_codes
from os2e.components.source import source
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


def photo_pipeline(*, parallelism: int = 1) -> Any:
    """The DAG, with up to `parallelism` of a stage's tasks at once."""

    @dsl.pipeline(name="os2e", description="Train an event recogniser on labelled photos.")
    def os2e(data: str, preset: str = DEFAULT, settings: str = "{}") -> str:
        presets = json.dumps(all_presets())
        planned = _uncached(plan(data=data, preset=preset, settings=settings, presets=presets))
        previous = planned
        # Loops are flat, and a task's only input is its item: inside a loop, `kfp.local` silently
        # replaces any parameter from outside with the item.
        for name, stage in STAGES.items():
            left = _uncached(pending(run_id=planned.output, stage=name)).after(previous)
            left.set_display_name(f"list {name}")
            with dsl.ParallelFor(left.output, name=name, parallelism=parallelism) as task:
                previous = _uncached(stage(task=task))
        run_id: str = _uncached(finish(run_id=planned.output)).after(previous).output
        return run_id

    return os2e


def _uncached(task: Any) -> Any:
    """KFP's cache sees neither the photos' content nor the code, nor that an artifact is gone."""
    return task.set_caching_options(False)
