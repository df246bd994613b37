"""Score validation or test photos with one branch's networks, view by view."""

from os2e.components.declaration import component
from os2e.components.jobs import Workspace
from os2e.data.settings import Split
from os2e.inference.settings import InferenceSettings
from os2e.networks.settings import Device, TrainedBlocks
from os2e.records import Record


@component
def infer(task: str) -> None:
    """Score held-out photos."""
    from os2e.components.tasks import run_task

    run_task("execution.run_jobs", task)


class Config(Record):
    stream: str
    split: Split
    inference: InferenceSettings
    trained_blocks: TrainedBlocks
    device: Device


def work(job: Workspace) -> None:
    from os2e.data.pack import Pack
    from os2e.inference.activations import cached_views
    from os2e.inference.engine import FEATURES, joined, open_engine
    from os2e.inference.members import FINAL, HELD_OUT, PROBE, networks_in, save_scores
    from os2e.networks.devices import within_memory

    config, pack = job.config(Config), Pack(job.input("photos"))
    rows, views = job.shard.of(pack.rows(config.split)), config.inference.views.all
    if not len(rows):
        save_scores(job.output, {}, {})
        return
    engine, _ = open_engine(
        job.input("source"), config.trained_blocks, config.device, exact=config.inference.exact
    )
    networks = networks_in(job.input("networks"), HELD_OUT if config.split == "val" else FINAL)
    readouts = {f"{config.stream}/{kind}": engine.member(path) for kind, path in networks.items()}
    if PROBE in networks:  # it runs the source's own top, so the features come free
        readouts[FEATURES] = engine.features
    cached = cached_views(job.input("responses"), views)
    scores = within_memory(
        lambda: joined(engine.read_pack(pack, rows, views, readouts, cached=cached)), engine.device
    )
    features = {config.stream: scores.pop(FEATURES).mean(axis=1)} if FEATURES in scores else {}
    save_scores(job.output, scores, features)
