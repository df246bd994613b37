"""The DAG that labels an archive in S3, into Parquet."""

from typing import Any

from kfp import dsl

from os2e.components.label import finish_labels, label, plan_labels
from os2e.pipeline.cluster import Cluster, placed


def label_pipeline(cluster: Cluster) -> Any:
    @dsl.pipeline(name="os2e-predict", description="Label photos with a trained recogniser.")
    def os2e_predict(request: str) -> None:
        planned = placed(plan_labels(request=request, shards=cluster.shards), "plan", cluster)
        with dsl.ParallelFor(planned.output, name="label", parallelism=cluster.parallelism) as task:
            labelled = placed(label(task=task), "label", cluster)
        placed(finish_labels(request=request), "finish", cluster).after(labelled)

    return os2e_predict
