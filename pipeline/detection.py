"""The detection DAG. `components/detection/jobs.py` says what each task reads."""

from os2e.components.detection.baselines import baselines
from os2e.components.detection.codebook import codebook
from os2e.components.detection.evaluate import evaluate
from os2e.components.detection.features import features
from os2e.components.detection.ingest import ingest
from os2e.components.detection.kernels import kernels
from os2e.components.detection.learn import learn
from os2e.components.detection.package import package
from os2e.components.publish import publish
from os2e.components.source import source
from os2e.pipeline.dags import Dag
from os2e.settings.detection import DetectionSettings

STAGES = {
    "ingest": ingest,
    "source": source,
    "codebook": codebook,
    "features": features,
    "kernels": kernels,
    "learn": learn,
    "baselines": baselines,
    "package": package,
    "evaluate": evaluate,
    "publish": publish,
}
DETECTION = Dag("os2e-detect", DetectionSettings, STAGES, sharded=("features",))
