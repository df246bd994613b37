"""`os2e compile` and `os2e submit`, and the cluster's side of `rerun` and `predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from os2e.cli import options
from os2e.cli.cluster_options import Destination, Pods, grouped
from os2e.cli.output import say, tell
from os2e.errors import UserError

if TYPE_CHECKING:
    from os2e.inference.archive import Request
    from os2e.pipeline.requests import RunRequest


@grouped
def compile_(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE")] = Path("os2e-pipeline.yaml"),
    detect: options.Detect = False,
    *,
    pods: Pods,
) -> None:
    """Write the pipeline as YAML, for KFP's UI or your own pipeline."""
    from os2e.pipeline.dags import training_pipeline
    from os2e.pipeline.detection import DETECTION
    from os2e.pipeline.photos import PHOTOS
    from os2e.pipeline.submission import compile_pipeline

    if output.suffix not in (".yaml", ".yml"):
        raise UserError(f"{output}: expected a name that ends in .yaml")
    pipeline = training_pipeline(DETECTION if detect else PHOTOS, pods.cluster())
    output.parent.mkdir(parents=True, exist_ok=True)
    compile_pipeline(pipeline, output)
    say(str(output))


@grouped
def submit(
    data: options.Data,
    preset: options.Preset = "quick",
    config: options.Config = None,
    assignments: options.Assignments = None,
    detect: options.Detect = False,
    test: options.Test = None,
    features: options.Features = None,
    as_json: options.Json = False,
    *,
    destination: Destination,
    pods: Pods,
) -> None:
    """Train and evaluate a recogniser, or a detector, on a Kubeflow cluster."""
    from os2e.pipeline.requests import detection_requests, run_requests

    if not destination.host:
        raise UserError("give the KFP backend's address with --host, or use: os2e run")
    asked = data, preset, config, assignments or ()
    if (test or features) and not detect:
        raise UserError("--test and --features are for detection; add --detect")
    requests = detection_requests(*asked, test, features or ()) if detect else run_requests(*asked)
    send_requests(requests, destination, pods, as_json)


def send_requests(
    requests: list["RunRequest"], destination: Destination, pods: Pods, as_json: bool
) -> None:
    """Check the requests, upload what is local, and start them on the cluster as one KFP run."""
    from os2e.cli.bars import Bars
    from os2e.cli.sender import Sender
    from os2e.pipeline.budget import loop_bounds
    from os2e.pipeline.dags import pipeline_for
    from os2e.pipeline.staging import Staging

    first, sender = requests[0], Sender(destination, pods, as_json)
    if first.rerun_of and not sender.store:
        raise UserError(
            "a cluster cannot see this machine's runs; set MLFLOW_TRACKING_URI to its own"
        )
    for request in requests:
        sender.cluster.check_device(
            request.settings.device, map(request.recipe.options_of, request.recipe.components)
        )
    sender.check_size(
        *pipeline_for(requests, sender.cluster), loop_bounds(requests, sender.cluster)
    )
    with Bars().single("files"):
        staged = list(map(Staging(destination.upload_to, tell).request, requests))

    name = f"{Path(first.data).name or f'rerun {first.rerun_of[:8]} {first.stage}'} {first.preset}"
    sender.send(*pipeline_for(staged, sender.cluster), name + " sweep" * (len(staged) > 1))
    sender.conclude(tracked=True)


def send_labelling(request: "Request", destination: Destination, pods: Pods, as_json: bool) -> None:
    """Start the labelling of an archive on the cluster."""
    from os2e.cli.sender import Sender
    from os2e.files.storage import in_s3
    from os2e.pipeline.dags import label_pipeline
    from os2e.pipeline.requests import as_parameter
    from os2e.tracking.models import run_of

    for location in (*request.paths, request.output):
        if not in_s3(location):
            raise UserError(f"the cluster cannot reach {location}; give an s3:// location")
    sender = Sender(destination, pods, as_json)
    if not sender.store or Path(request.model).is_dir():
        raise UserError(
            "the model must be in the cluster's MLflow; set MLFLOW_TRACKING_URI to that"
        )
    # Resolved now, so that every shard gets the same model, whatever finishes meanwhile.
    parameter = as_parameter(request.model_copy(update={"model": run_of(request.model)}))
    sent = label_pipeline(sender.cluster), {"request": parameter}
    sender.check_size(*sent, {"label": sender.cluster.usable_shards})
    sender.send(*sent, "predict")
    sender.show("output", request.output, "Labels:")
    sender.conclude(tracked=False)
