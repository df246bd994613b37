"""Calibrate the fused model, fit its "none of these" answer, and write the bundle."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.inference.settings import InferenceSettings, PackageSettings
from os2e.networks.settings import TrainedBlocks
from os2e.records import Record


@component
def package(task: str) -> None:
    """Write the bundle."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    package: PackageSettings
    inference: InferenceSettings
    background: str | None
    short_side_px: int
    trained_blocks: dict[str, TrainedBlocks]


def work(job: Workspace) -> None:
    import numpy as np

    from os2e.concepts.study import Study
    from os2e.data.pack import Pack
    from os2e.inference import members
    from os2e.inference.bundle import MANIFEST, Manifest, write_stream
    from os2e.inference.fusion import Fusion
    from os2e.inference.rejection import affinity, event_prototypes, fit_rejection

    config, pack = job.config(Config), Pack(job.input("train"))
    labels, train, val = pack.labels(), pack.rows("train"), pack.rows("val")
    fusion, rejection = Fusion.load(job.input("fuse") / "fusion.json"), None
    prototypes = {
        stream: event_prototypes(np.load(folder / "features.npy")[train], labels[train])
        for stream, folder in job.inputs("responses").items()
    }
    if len(val):
        scores = members.load_scores(job.inputs("val").values())
        features = members.load_scores(job.inputs("val").values(), "features")
        if config.package.calibrate:
            fusion = fusion.calibrated(scores, labels[val])
        affinities = [affinity(features[stream], prototypes[stream]) for stream in fusion.streams]
        logits, keep = fusion.logits(scores), config.package.keep_known
        rejection = fit_rejection(logits, affinities, labels[val], keep)

    bundle = job.output / "bundle"
    networks = members.final_networks(job.inputs("networks"))
    streams = [
        write_stream(
            bundle / name,
            source=job.input(f"source/{name}"),
            networks=[networks[m] for m in fusion.weights if members.stream_of(m) == name],
            prototypes=prototypes[name],
            lift=Study.load(job.input(f"select/{name}")).lift,
            trained_blocks=trained_blocks,
        )
        for name, trained_blocks in config.trained_blocks.items()
    ]
    Manifest(
        events=pack.events,
        background=config.background,
        short_side_px=config.short_side_px,
        inference=config.inference,
        streams=streams,
        fusion=fusion,
        rejection=rejection,
    ).save(bundle / MANIFEST)
