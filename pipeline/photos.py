"""The photo DAG. `components/photo_jobs.py` says what each task reads."""

from os2e.components.baselines import baselines
from os2e.components.evaluate import evaluate
from os2e.components.finetune import finetune
from os2e.components.fuse import fuse
from os2e.components.infer import infer
from os2e.components.ingest import ingest
from os2e.components.package import package
from os2e.components.probe import probe
from os2e.components.publish import publish
from os2e.components.responses import responses
from os2e.components.select import select
from os2e.components.soft_codes import soft_codes
from os2e.components.source import source
from os2e.pipeline.dags import Dag
from os2e.settings.schema import Settings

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
PHOTOS = Dag("os2e", Settings, STAGES, sharded=("responses", "infer"))
photo_pipeline = PHOTOS.pipeline
