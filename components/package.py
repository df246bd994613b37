"""Calibrate the fused model, try its shortcuts, and write the bundle."""

from dataclasses import replace

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.inference.settings import FusionSettings, InferenceSettings, PackageSettings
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
    ridge: float = FusionSettings().ridge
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
    from os2e.inference.packaging import Packaging
    from os2e.inference.readings import load_reading
    from os2e.inference.rejection import event_prototypes, prototypes_by_fold

    config, pack = job.config(Config), Pack(job.input("train"))
    labels, seen, branches = pack.labels(), pack.rows("train", "val"), job.inputs("networks")
    held_out, rows = load_reading(job.inputs("val").values(), pack.rows("val"))
    folds = [rows[held_out.folds == fold] for fold in range(held_out.folds.max(initial=-1) + 1)]
    features = {name: np.load(at / "features.npy") for name, at in job.inputs("responses").items()}
    prototypes = {name: prototypes_by_fold(f, labels, seen, folds) for name, f in features.items()}
    sources = {name: (at, config.trained_blocks[name]) for name, at in job.inputs("source").items()}
    packaging = Packaging(
        config.package,
        config.inference,
        config.ridge,
        pack,
        rows,
        replace(held_out, prototypes=prototypes),
        sources,
        branches,
    )
    full = packaging.route(Fusion.load(job.input("fuse") / "fusion.json"))
    shortcuts, ranges = packaging.shortcuts(full)

    bundle, networks = job.output / "bundle", members.networks_of(branches, members.FINAL)
    streams = [
        write_stream(
            bundle / name,
            source=source,
            networks=[networks[member] for member in full.fusion.members_of(name)],
            prototypes=event_prototypes(features[name][seen], labels[seen]),
            lift=Study.load(job.input(f"select/{name}")).lift,
            ranges=ranges.get(name),
            trained_blocks=trained_blocks,
        )
        for name, (source, trained_blocks) in sources.items()
    ]
    Manifest(
        events=pack.events,
        background=config.background,
        short_side_px=config.short_side_px,
        inference=config.inference,
        streams=streams,
        fusion=full.fusion,
        rejection=full.rejection,
        shortcuts=shortcuts,
    ).save(bundle / MANIFEST)
