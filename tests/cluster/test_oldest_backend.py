"""A backend refuses a pipeline with a field that its protos lack."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from os2e.cli.cluster_options import Pods
from os2e.pipeline.dags import label_pipeline, sweep_pipeline, training_pipeline
from os2e.pipeline.requests import RECIPES, run_requests
from os2e.pipeline.submission import compile_pipeline

ROOT = Path(__file__).parents[2]
(OLDEST,) = re.findall(r"a backend of ([\d.]+) or newer", (ROOT / "docs/deploy.md").read_text())
# In a process of its own, as two versions of one proto cannot be loaded together.
PARSE = """
import sys, types, yaml
from google.protobuf.json_format import ParseDict
protos, *files = sys.argv[1:]
for name in ("kfp", "kfp.kubernetes"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [f"{protos}/{name.replace('.', '/')}"]
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec import pipeline_spec_pb2 as spec
for file in files:
    pipeline, platform = yaml.safe_load_all(open(file))
    ParseDict(pipeline, spec.PipelineSpec())
    ParseDict(pipeline["deploymentSpec"], spec.PipelineDeploymentConfig())
    ParseDict(platform, spec.PlatformSpec())
    for pod in platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values():
        ParseDict(pod, KubernetesExecutorConfig())
"""


def parsed(pipelines, folder):
    if not (protos := Path(sys.prefix, f"kfp-{OLDEST}")).exists():
        pytest.fail(f"needs {protos}, which `make test-cluster` installs")
    files = [folder / f"{number}.yaml" for number in range(len(pipelines))]
    for pipeline, file in zip(pipelines, files, strict=True):
        compile_pipeline(pipeline, file)
    return subprocess.run([sys.executable, "-c", PARSE, protos, *files], capture_output=True)


@pytest.mark.parametrize("storage_class", [None, "fast"])
def test_the_oldest_backend_reads_every_pipeline_with_every_option(storage_class, tmp_path):
    cluster = Pods(
        gpus=["finetune=2"],
        node_selector=["pool=ml"],
        toleration=["spot=yes:NoSchedule"],
        pull_secret="pull",
        storage_class=storage_class,
    ).cluster()
    sweep = sweep_pipeline(run_requests("s3://a/b", "quick", None, ["seed=[1, 2]"]), cluster)
    pipelines = [training_pipeline(recipe, cluster) for recipe in RECIPES]
    done = parsed([*pipelines, sweep, label_pipeline(cluster)], tmp_path)
    assert done.returncode == 0, done.stderr.decode()


def test_it_refuses_what_only_newer_ones_are_sent(tmp_path):
    cluster = Pods().cluster().model_copy(update={"retry_policy": "Always"})
    assert b'no field named "policy"' in parsed([label_pipeline(cluster)], tmp_path).stderr
