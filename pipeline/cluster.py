"""What each task's pod asks of a cluster."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from kfp import kubernetes
from pydantic import Field, model_validator

from os2e.components.declaration import IMAGE
from os2e.environment import KFP_RUN_ID, RANKS, USER
from os2e.errors import UserError
from os2e.records import Record

ANY_STAGE = "*"
GPU_STAGES = ("responses", "finetune", "infer", "features", "label")
_GB_A_STAGE, _GB_A_GPU = 4, 8
_MLFLOW_SIGN_IN = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
_S3_KEYS = (
    "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL",
    "AWS_DEFAULT_REGION",
)  # fmt: skip

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$")]
Image = Annotated[str, Field(pattern=r"^\w[\w./:@-]*$")]


class Toleration(Record):
    key: str = Field(min_length=1)
    value: str | None = None
    """None tolerates any value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Nodes(Record):
    selectors: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class Cluster(Record):
    """`gpus`, `cpus` and `memory` are by stage, with "*" for the stages that are not named."""

    image: Image = IMAGE
    gpu_image: Image | None = None
    gpus: dict[str, Annotated[int, Field(ge=0)]] = Field(default_factory=dict)
    gpu_type: str = Field("nvidia.com/gpu", min_length=1)
    cpus: dict[str, Annotated[str, Field(pattern=r"^(\d+m|\d*\.?\d+)$")]] = Field(
        default_factory=dict
    )
    memory: dict[str, Annotated[str, Field(pattern=r"^\d+[MGT]i?$")]] = Field(default_factory=dict)
    nodes: Nodes = Nodes()
    gpu_nodes: Nodes = Nodes()
    """On top of `nodes`, for the pods that have a GPU."""
    pull_secret: ObjectName | None = None
    s3_secret: ObjectName = "os2e-s3"
    mlflow_secret: ObjectName = "os2e-mlflow"
    mlflow_experiment: str = "os2e"
    user: str | None = None
    """Whose runs the tasks make."""
    retries: int = Field(2, ge=0)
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

    def gpus_for(self, stage: str) -> int:
        count = _for(stage, self.gpus, 1) if stage in GPU_STAGES else 0
        return count if stage == "finetune" else min(count, 1)

    def check_device(self, device: str, stages: Iterable[str]) -> None:
        all_have_one = all(self.gpus_for(stage) for stage in stages if stage in GPU_STAGES)
        if device == "mps" or (device == "cuda" and not all_have_one):
            raise UserError(f'some pods have no device "{device}"; use --set device=auto')

    def place(self, task: Any, stage: str) -> None:
        """Give a task its image, resources, nodes and environment."""
        gpus = self.gpus_for(stage)
        task.set_container_image(self.gpu_image if gpus and self.gpu_image else self.image)
        if self.retries:
            task.set_retry(self.retries, backoff_duration="30s")
        gigabytes = _GB_A_GPU * max(gpus, 1) if stage in GPU_STAGES else _GB_A_STAGE
        memory = _for(stage, self.memory, f"{gigabytes}Gi")
        task.set_memory_request(memory).set_memory_limit(memory)
        task.set_cpu_request(_for(stage, self.cpus, str(max(2 * gpus, 1))))
        if gpus:
            task.set_accelerator_type(self.gpu_type).set_accelerator_limit(gpus)
        if gpus > 1:
            task.set_env_variable(RANKS, str(gpus))
            kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory")
        for nodes in (self.nodes, self.gpu_nodes) if gpus else (self.nodes,):
            _send_to(nodes, task)
        self._identify(task)

    def _identify(self, task: Any) -> None:
        """Secrets are named here, and their values are only ever in a pod's environment."""
        for secret, keys, optional in (
            (self.mlflow_secret, ("MLFLOW_TRACKING_URI",), False),
            (self.mlflow_secret, _MLFLOW_SIGN_IN, True),
            (self.s3_secret, _S3_KEYS, True),  # a service account may stand in for keys
        ):
            kubernetes.use_secret_as_env(task, secret, {key: key for key in keys}, optional)
        task.set_env_variable("MLFLOW_EXPERIMENT_NAME", self.mlflow_experiment)
        if self.user:
            task.set_env_variable(USER, self.user)
        kubernetes.use_field_path_as_env(task, KFP_RUN_ID, "metadata.labels['pipeline/runid']")
        kubernetes.add_pod_label(task, "app.kubernetes.io/part-of", "os2e")
        kubernetes.add_pod_label(task, "app.kubernetes.io/component", "task")
        if self.pull_secret:
            kubernetes.set_image_pull_secrets(task, [self.pull_secret])


def _for(stage: str, by_stage: dict[str, Any], default: Any) -> Any:
    return by_stage.get(stage, by_stage.get(ANY_STAGE, default))


def _send_to(nodes: Nodes, task: Any) -> None:
    for label, value in nodes.selectors.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in nodes.tolerations:
        operator = "Exists" if toleration.value is None else "Equal"
        kubernetes.add_toleration(task, operator=operator, **toleration.model_dump())


def placed(task: Any, stage: str, cluster: Cluster | None) -> Any:
    """KFP's cache is off: it sees neither the photos' content, nor code, nor a lost artifact."""
    if cluster:
        cluster.place(task, stage)
    return task.set_caching_options(False)
