"""The options that `compile`, `submit`, `rerun --host` and `predict --host` share."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from os2e.errors import UserError, suggest

if TYPE_CHECKING:
    from os2e.pipeline.cluster import Cluster

_BY_STAGE = ("gpus", "cpus", "memory", "disk")


def _text(metavar: str, help_: str, **more: Any) -> Any:
    return Option(metavar=metavar, help=help_, **more)


@dataclass(frozen=True)
class Pods:
    """The options that say what each pod asks for."""

    image: Annotated[str | None, _text("IMAGE", "Built from docker/.", envvar="OS2E_IMAGE")] = None
    gpu_image: Annotated[str | None, _text("IMAGE", "For the pods with a GPU.")] = None
    gpus: Annotated[
        list[str] | None, _text("[STAGE=]N", "For the stages that run a network. [default: 1]")
    ] = None
    gpu_type: Annotated[str | None, _text("NAME", "[default: nvidia.com/gpu]")] = None
    cpus: Annotated[
        list[str] | None,
        _text("[STAGE=]N", "And threads. [default: 1; in a network's loop 2 a GPU]"),
    ] = None
    memory: Annotated[list[str] | None, _text("[STAGE=]SIZE", "[default: 4Gi, or 8Gi a GPU]")] = (
        None
    )
    disk: Annotated[list[str] | None, _text("[STAGE=]SIZE", "Of /tmp. [default: 50Gi]")] = None
    storage_class: Annotated[str | None, _text("NAME", "Claim each /tmp as a volume.")] = None
    node_selector: Annotated[list[str] | None, _text("KEY=VALUE", "For os2e's pods.")] = None
    gpu_node_selector: Annotated[list[str] | None, _text("KEY=VALUE", "For GPU pods.")] = None
    toleration: Annotated[list[str] | None, _text("KEY[=VALUE][:EFFECT]", "For os2e's pods.")] = (
        None
    )
    gpu_toleration: Annotated[list[str] | None, _text("KEY[=VALUE][:EFFECT]", "For GPU pods.")] = (
        None
    )
    pull_secret: Annotated[str | None, _text("NAME", "The Secret for the image's registry.")] = None
    s3_secret: Annotated[str | None, _text("NAME", "[default: os2e-s3]")] = None
    mlflow_secret: Annotated[str | None, _text("NAME", "[default: os2e-mlflow]")] = None
    mlflow_ui: Annotated[
        str | None, _text("URL", "For the links in KFP. [default: MLFLOW_TRACKING_URI]")
    ] = None
    retries: Annotated[int | None, _text("N", "Of a failed task. [default: 2]")] = None
    parallelism: Annotated[int | None, _text("N", "A stage's tasks at once. [default: 4]")] = None
    shards: Annotated[int | None, _text("N", "Tasks to share a set of photos. [default: 1]")] = None

    def cluster(self) -> "Cluster":
        """The same, checked."""
        from pydantic import ValidationError

        from os2e.pipeline.cluster import Cluster
        from os2e.tracking.client import without_sign_in
        from os2e.tracking.store import experiment_name, served_at

        given = {k: v for k, v in vars(self).items() if k in Cluster.model_fields and v is not None}
        given |= {key: _by_stage(key, given.get(key, [])) for key in _BY_STAGE}
        given["nodes"] = _nodes(self.node_selector or (), self.toleration or ())
        given["gpu_nodes"] = _nodes(self.gpu_node_selector or (), self.gpu_toleration or ())
        if server := served_at():
            given.setdefault("mlflow_ui", without_sign_in(server))
        try:
            return Cluster(**given, mlflow_experiment=experiment_name())
        except ValidationError as error:
            first = error.errors()[0]
            option = str(next(iter(first["loc"]), "gpus")).replace("nodes", "toleration")
            got = f' (got "{first["input"]}")' if first["loc"] else ""
            message = first["msg"].removeprefix("Value error, ")
            raise UserError(f"--{option.replace('_', '-')}: {message}{got}") from error


@dataclass(frozen=True)
class Destination:
    """The options that say where a pipeline is sent, and how."""

    host: Annotated[str | None, _text("URL", "The KFP backend to run on.")] = None
    namespace: Annotated[str | None, _text("NAME", "Yours, in a multi-user KFP.")] = None
    experiment: Annotated[str, _text("NAME", "KFP's; made if it is missing.")] = "os2e"
    token: Annotated[str | None, _text("TEXT", "A bearer token.", envvar="OS2E_KFP_TOKEN")] = None
    cookies: Annotated[str | None, _text("TEXT", "A session's.", envvar="OS2E_KFP_COOKIES")] = None
    service_account: Annotated[str | None, _text("NAME", "For the pods.")] = None
    upload_to: Annotated[str | None, _text("S3_URL", "Where local files are copied to.")] = None
    schedule: Annotated[str | None, _text("CRON", 'Make it recur, such as "0 3 * * 1".')] = None
    wait: Annotated[bool, Option("--wait", help="Follow the run to its end.")] = False

    def is_remote(self, pods: Pods) -> bool:
        """Refuses a cluster's options without a cluster, but for those from the environment."""
        plain = self == Destination(token=self.token, cookies=self.cookies)
        if not self.host and not (plain and pods == Pods(image=pods.image)):
            raise UserError("these options are for a cluster; add --host URL")
        return bool(self.host)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of the command's dataclass parameters as an option of its own."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        n: p.annotation for n, p in parameters.items() if is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def regrouped(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    flat = [p for name, one in parameters.items() for p in fields.get(name, {name: one}).values()]
    regrouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    regrouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return regrouped


def _by_stage(option: str, values: Sequence[str]) -> dict[str, str]:
    from os2e.pipeline.cluster import ANY_STAGE
    from os2e.pipeline.requests import RECIPES

    names = dict.fromkeys(name for recipe in RECIPES for name in recipe.stage_names)
    known, found = ["plan", *names, "finish", "label"], {}
    for stage, _, value in (text.rpartition("=") for text in values):
        if stage and stage not in known:
            raise UserError(f'--{option}: there is no stage "{stage}"; {suggest(stage, known)}')
        found[stage or ANY_STAGE] = value
    return found


def _nodes(selectors: Sequence[str], tolerations: Sequence[str]) -> dict[str, Any]:
    for selector in selectors:
        if "=" not in selector[1:]:
            raise UserError(f'a node selector is KEY=VALUE (got "{selector}")')
    taints = []
    for taint, _, effect in (text.partition(":") for text in tolerations):
        key, equals, value = taint.partition("=")
        taints.append({"key": key, "value": value if equals else None, "effect": effect or None})
    return {"selectors": dict(text.split("=", 1) for text in selectors), "tolerations": taints}
