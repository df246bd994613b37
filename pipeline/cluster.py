"""What each task's pod asks of a cluster."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

from kfp import kubernetes
from kubernetes.utils import parse_quantity
from pydantic import Field, model_validator

from os2e.environment import KFP_RUN_ID, RANKS, USER
from os2e.errors import UserError
from os2e.pipeline.requests import RECIPES
from os2e.records import Record

ANY_STAGE = "*"
IMAGE = f"os2e:{version('os2e')}"
"""An image with os2e installed. Nothing is installed when a task starts."""
_ON_A_GPU = (stage for recipe in RECIPES for stage in recipe.stages if stage.gpu)
GPU_STAGES = [*dict.fromkeys(name for s in _ON_A_GPU for name in (s.component, s.name)), "label"]
_GB_A_STAGE, _GB_A_GPU = 4, 8
_MLFLOW_SIGN_IN = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
_S3_KEYS = (
    "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL",
    "AWS_DEFAULT_REGION",
)  # fmt: skip

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$")]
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
            task.set_retry(self.retries, backoff_duration="30s")
        gigabytes = _GB_A_GPU * max(gpus, 1) if names[0] in GPU_STAGES else _GB_A_STAGE
        memory = _for(names, self.memory, f"{gigabytes}Gi")
        task.set_memory_request(memory).set_memory_limit(memory)
        task.set_cpu_request(_for(names, self.cpus, str(max(2 * gpus, 1))))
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
