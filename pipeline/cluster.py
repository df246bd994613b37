"""What each task's pod asks of a cluster."""

import math
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

from kfp import kubernetes
from kubernetes.utils import parse_quantity
from pydantic import Field, model_validator

from os2e.environment import KFP_RUN_ID, MLFLOW_UI, POD_PREFIX, RANKS, RETRIES, S3_KEYS, USER
from os2e.errors import UserError
from os2e.pipeline.requests import RECIPES
from os2e.records import Record

ANY_STAGE = "*"
IMAGE = f"os2e:{version('os2e')}"
"""An image with os2e installed. Nothing is installed when a task starts."""
_ON_A_GPU = (stage for recipe in RECIPES for stage in recipe.stages if stage.gpu)
GPU_STAGES = [*dict.fromkeys(name for s in _ON_A_GPU for name in (s.component, s.name)), "label"]
MIN_TASKS = 16
"""A loop may have so many tasks, however few of them run at once."""
_GB_A_POD, _GB_A_GPU, _DISK = 4, 8, "50Gi"
_RETRY_WINDOW = "365d"
"""Argo counts it from the first attempt's start, and ends a retried pod when it is over."""
_MLFLOW_SIGN_IN = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$")]
Size = Annotated[str, Field(pattern=r"^\d+[MGT]i?$")]
Image = Annotated[str, Field(pattern=r"^\w[\w./:@-]*$")]


class Toleration(Record):
    """A taint of nodes that a pod puts up with."""

    key: str = Field(min_length=1)
    value: str | None = None
    """None tolerates any value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Nodes(Record):
    """Which nodes a pod may run on."""

    selectors: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class Cluster(Record):
    """`gpus`, `cpus`, `memory` and `disk` are by stage, with "*" for those not named."""

    image: Image = IMAGE
    gpu_image: Image | None = None
    gpus: dict[str, Annotated[int, Field(ge=0)]] = Field(default_factory=dict)
    gpu_type: str = Field("nvidia.com/gpu", min_length=1)
    cpus: dict[str, Annotated[str, Field(pattern=r"^(\d+m|\d*\.?\d+)$")]] = Field(
        default_factory=dict
    )
    memory: dict[str, Size] = Field(default_factory=dict)
    disk: dict[str, Size] = Field(default_factory=dict)
    storage_class: ObjectName | None = None
    """Of a volume to claim for each pod. Without one, a pod uses its node's disk."""
    nodes: Nodes = Nodes()
    gpu_nodes: Nodes = Nodes()
    """On top of `nodes`, for the pods that have a GPU."""
    pull_secret: ObjectName | None = None
    s3_secret: ObjectName = "os2e-s3"
    mlflow_secret: ObjectName = "os2e-mlflow"
    mlflow_experiment: str = "os2e"
    mlflow_ui: Annotated[str, Field(pattern=r"^https?://[^\s@?#$()<>|]+$")] | None = None
    """MLflow's address for a browser, if it is not the one that pods use."""
    user: str | None = None
    """Whose runs the tasks make."""
    retries: int = Field(2, ge=0)
    retry_policy: Literal["Always"] | None = None
    """Backends before 2.18 refuse any."""
    parallelism: int = Field(4, ge=1)
    shards: int = Field(1, ge=1, le=256)

    @model_validator(mode="after")
    def _gpus_are_of_use(self) -> Self:
        for stage, count in self.gpus.items():
            if count and stage not in (*GPU_STAGES, ANY_STAGE):
                raise ValueError(f"{stage} has no use for a GPU; {', '.join(GPU_STAGES)} have")
            if count > 1 and stage not in ("finetune", ANY_STAGE):
                raise ValueError(f"{stage} uses one GPU a task; spread it with --shards")
        return self

    @property
    def max_tasks(self) -> int:
        """Of a loop. More would only wait their turn, and each takes room in Argo's workflow."""
        return max(self.parallelism, MIN_TASKS)

    @property
    def usable_shards(self) -> int:
        """No more than a loop has tasks."""
        return min(self.shards, self.max_tasks)

    def gpus_for(self, names: Sequence[str]) -> int:
        """The GPUs of the pod that has these names: a component's, then its stages'."""
        count = _for(names, self.gpus, 1) if names[0] in GPU_STAGES else 0
        return count if names[0] == "finetune" else min(count, 1)

    def check_device(self, device: str, pods: Iterable[Sequence[str]]) -> None:
        """Refuse a `device` setting that one of these pods could not honour."""
        all_have_one = all(self.gpus_for(names) for names in pods if names[0] in GPU_STAGES)
        if device == "mps" or (device == "cuda" and not all_have_one):
            raise UserError(f'some pods have no device "{device}"; use --set device=auto')

    def place(self, task: Any, names: Sequence[str]) -> None:
        """Give a task its image, resources, nodes and environment."""
        gpus = self.gpus_for(names)
        task.set_container_image(self.gpu_image if gpus and self.gpu_image else self.image)
        if self.retries:
            task.set_retry(self.retries, "30s", None, _RETRY_WINDOW, self.retry_policy)
            task.set_env_variable(RETRIES, str(self.retries))
        memory = _for(names, self.memory, f"{_GB_A_GPU * gpus or _GB_A_POD}Gi")
        task.set_memory_request(memory).set_memory_limit(memory)
        cpus = _for(names, self.cpus, str(2 * max(gpus, 1) if names[0] in GPU_STAGES else 1))
        # Libraries would otherwise start a thread for each of the node's cores.
        threads = max(math.ceil(parse_quantity(cpus)), 1)
        task.set_cpu_request(cpus).set_env_variable("OMP_NUM_THREADS", str(threads))
        self._give_disk(task, _for(names, self.disk, _DISK))
        if gpus:
            task.set_accelerator_type(self.gpu_type).set_accelerator_limit(gpus)
        if gpus > 1:
            task.set_env_variable(RANKS, str(gpus))
            kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory")
        for nodes in (self.nodes, self.gpu_nodes) if gpus else (self.nodes,):
            _send_to(nodes, task)
        self._identify(task)

    def _give_disk(self, task: Any, size: str) -> None:
        """KFP has no field for a request of ephemeral storage, so /tmp is a volume with a size."""
        if self.storage_class:
            modes = ["ReadWriteOnce"]
            kubernetes.add_ephemeral_volume(
                task, "scratch", "/tmp", modes, size, self.storage_class
            )
        else:
            kubernetes.empty_dir_mount(task, "scratch", "/tmp", size_limit=size)

    def _identify(self, task: Any) -> None:
        """Secrets are named here, and their values are only ever in a pod's environment."""
        for secret, keys, prefix, optional in (
            (self.mlflow_secret, ("MLFLOW_TRACKING_URI",), "", False),
            (self.mlflow_secret, _MLFLOW_SIGN_IN, "", True),
            (self.s3_secret, S3_KEYS, POD_PREFIX, True),  # a service account may stand in for keys
        ):
            kubernetes.use_secret_as_env(task, secret, {k: prefix + k for k in keys}, optional)
        task.set_env_variable("MLFLOW_EXPERIMENT_NAME", self.mlflow_experiment)
        for variable, value in ((USER, self.user), (MLFLOW_UI, self.mlflow_ui)):
            if value:
                task.set_env_variable(variable, value)
        kubernetes.use_field_path_as_env(task, KFP_RUN_ID, "metadata.labels['pipeline/runid']")
        kubernetes.add_pod_label(task, "app.kubernetes.io/part-of", "os2e")
        kubernetes.add_pod_label(task, "app.kubernetes.io/component", "task")
        if self.pull_secret:
            kubernetes.set_image_pull_secrets(task, [self.pull_secret])


def _for(names: Sequence[str], by_stage: dict[str, Any], default: Any) -> Any:
    """The most that any of a pod's stages is given."""
    given = [by_stage[name] for name in names if name in by_stage]
    return max(given, key=parse_quantity, default=by_stage.get(ANY_STAGE, default))


def _send_to(nodes: Nodes, task: Any) -> None:
    for label, value in nodes.selectors.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in nodes.tolerations:
        operator = "Exists" if toleration.value is None else "Equal"
        kubernetes.add_toleration(task, operator=operator, **toleration.model_dump())
