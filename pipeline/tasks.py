"""The KFP components. KFP copies each one's source into the pipeline, so they only hand over.

An artifact refers to stage runs in MLflow, which hold the files: KFP's launcher would copy every
input whole. Each `summary` links to those runs. A component that precedes a loop returns that
loop's items. Nothing reads `kfp_run_id`: being new in every run, it keeps KFP's cache from ever
answering, which sees neither the photos' content, nor code, nor a lost artifact.
"""

from kfp.dsl import HTML, Artifact, Dataset, Input, Markdown, Metrics, Model, Output


def plan(
    kfp_run_id: str,
    data: str,
    preset: str,
    settings: str,
    sweep: str,
    rerun_of: str,
    stage: str,
    presets: str,
    shards: int,
    max_tasks: int,
    sources: Output[Model],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> list[str]:
    """Open the MLflow run, plan its jobs, and fetch the pretrained networks."""
    from os2e.pipeline.handover import run_component, run_task

    asked = data, preset, settings, sweep, rerun_of, stage, presets, shards, max_tasks
    batch = run_task("plan.plan_runs", *asked)
    return run_component("plan", batch, metrics, summary, {"source": sources}, lists="responses")


def responses(
    kfp_run_id: str,
    item: str,
    sources: Input[Model],
    features: Output[Dataset],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> None:
    """Run the source networks on the items that the feature store lacks."""
    from os2e.pipeline.handover import run_component

    run_component("responses", sources, metrics, summary, {"features": features}, item=item)


def select(
    kfp_run_id: str,
    sources: Input[Model],
    dataset: Output[Dataset],
    responses: Output[Dataset],
    concepts: Output[Artifact],
    probes: Output[Model],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> list[str]:
    """Split the photos, select each stream's telling concepts, and fit the frozen heads."""
    from os2e.pipeline.handover import run_component

    outputs = {"ingest": dataset, "responses": responses, "select": concepts, "probe": probes}
    return run_component("select", sources, metrics, summary, outputs, lists="infer")


def soft_codes(
    kfp_run_id: str,
    responses: Input[Dataset],
    concepts: Input[Artifact],
    codes: Output[Dataset],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> list[str]:
    """Compute the targets that the knowledge regime imitates."""
    from os2e.pipeline.handover import run_component

    outputs = {"soft-codes": codes}
    return run_component("soft-codes", responses, metrics, summary, outputs, lists="finetune")


def finetune(
    kfp_run_id: str,
    item: str,
    sources: Input[Model],
    dataset: Input[Dataset],
    responses: Input[Dataset],
    concepts: Input[Artifact],
    probes: Input[Model],
    codes: Input[Dataset],
    networks: Output[Model],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> None:
    """Fine-tune one stream under one regime."""
    from os2e.pipeline.handover import run_component

    run_component("finetune", dataset, metrics, summary, {"finetune": networks}, item=item)


def infer(
    kfp_run_id: str,
    item: str,
    sources: Input[Model],
    dataset: Input[Dataset],
    responses: Input[Dataset],
    probes: Input[Model],
    scores: Output[Dataset],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> None:
    """Score the held-out and the test photos with one stream's probes and fine-tuned networks."""
    from os2e.pipeline.handover import run_component

    run_component("infer", dataset, metrics, summary, {"infer": scores}, item=item)


def fuse(
    kfp_run_id: str,
    sources: Input[Model],
    dataset: Input[Dataset],
    responses: Input[Dataset],
    concepts: Input[Artifact],
    probes: Input[Model],
    baselines: Output[Artifact],
    bundle: Output[Model],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> None:
    """Weigh the members by their held-out scores, and package the ensemble."""
    from os2e.pipeline.handover import run_component

    run_component("fuse", dataset, metrics, summary, {"baselines": baselines, "package": bundle})


def evaluate(
    kfp_run_id: str,
    dataset: Input[Dataset],
    concepts: Input[Artifact],
    probes: Input[Model],
    baselines: Input[Artifact],
    bundle: Input[Model],
    model: Output[Model],
    report: Output[HTML],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> str:
    """Measure the bundle on the test photos, and close the MLflow run. Returns that run's id."""
    from os2e.pipeline.handover import run_last_component

    return run_last_component(bundle, metrics, summary, model, report)


def kernels(
    kfp_run_id: str,
    dataset: Output[Dataset],
    kernels: Output[Artifact],
    sources: Input[Model],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> list[str]:
    """Compute each feature's kernel among the training items."""
    from os2e.pipeline.handover import run_component

    outputs = {"ingest": dataset, "kernels": kernels}
    return run_component("kernels", sources, metrics, summary, outputs, lists="learn")


def learn(
    kfp_run_id: str,
    item: str,
    dataset: Input[Dataset],
    kernels: Input[Artifact],
    detectors: Output[Model],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> None:
    """Learn some events' detectors, and their baselines."""
    from os2e.pipeline.handover import run_component

    run_component("learn", dataset, metrics, summary, {"learn": detectors}, item=item)


def evaluate_detectors(
    kfp_run_id: str,
    sources: Input[Model],
    dataset: Input[Dataset],
    kernels: Input[Artifact],
    model: Output[Model],
    report: Output[HTML],
    metrics: Output[Metrics],
    summary: Output[Markdown],
) -> str:
    """Package the detectors, rank the test items, and close the MLflow run. Returns its id."""
    from os2e.pipeline.handover import run_last_component

    return run_last_component(dataset, metrics, summary, model, report)


def plan_labels(kfp_run_id: str, request: str, shards: int) -> list[str]:
    """List the archive. Returns the shards that have work left."""
    from os2e.pipeline.handover import run_task

    return list(run_task("labels.plan_shards", request, shards))


def label(kfp_run_id: str, request: str, shard: str) -> None:
    """Label one shard."""
    from os2e.pipeline.handover import run_task

    run_task("labels.label_shard", request, shard)


def finish_labels(kfp_run_id: str, request: str) -> None:
    """Mark the labels complete."""
    from os2e.pipeline.handover import run_task

    run_task("labels.finish_labelling", request)
