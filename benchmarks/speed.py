"""os2e and its peers take turns at the same work, from files to answers, on all the CPU's threads.

    python benchmarks/speed.py DATA [ROW ...] [--model MODEL]

A line gives the median ratio to the peer, photos a second, the time, the peak memory, and how good
the answers are. Loading a network is not timed. Without MODEL, `quick` is trained on DATA first.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ingesting
import predicting
import training
from command import home, os2e_run
from labelled import Dataset, Photos, read_dataset
from turns import Contender, show, take_turns, thirds

Model = Callable[[], str]


def _label(title: str, contenders: dict[str, Contender], photos: Photos) -> None:
    results = take_turns(contenders, thirds(photos.files))
    peer = np.array(list(results.values())[-1].answers)

    def quality(answers: list) -> str:
        return (
            f"accuracy {photos.accuracy(answers):.1%}, as the peer {np.mean(peer == answers):.1%}"
        )

    show(f"{title}, {len(peer)} photos", results, len(peer), quality)


def one_crop(data: Dataset, model: Model) -> None:
    ours = partial(predicting.os2e_predict, model(), data)
    contenders = {
        "predict": ours,
        "predict --fast": partial(ours, fast=True),
        "CLIP ViT-B/32 probe": partial(predicting.clip_probe, data),
    }
    _label("Prediction", contenders, data.test.some(1200))


def all_crops(data: Dataset, model: Model) -> None:
    ours = partial(predicting.os2e_predict, model(), data)
    contenders = {"predict": ours, "54 separate crops": partial(ours, exact=True)}
    _label("Prediction by the same model", contenders, data.test.some(max(240, len(data.events))))


def six_views(data: Dataset, model: Model) -> None:
    fitting = {"": partial(partial, predicting.resnet_head)}  # torch stays out of this process
    head = tuple(take_turns(fitting, [data])[""].answers)
    contenders = {
        "os2e, a pass a view": partial(predicting.os2e_six_views, data, head),
        "OpenVINO int8, 54 crops": partial(predicting.openvino_54_crops, data, head),
    }
    _label("Six views of ResNet-18", contenders, data.test.some(120))


def responses(data: Dataset, model: Model) -> None:
    from os2e.concepts.study import Study

    photos = data.train.some(max(96, len(data.events)))
    contenders = {
        "os2e": partial(predicting.os2e_responses, data),
        "plain loop": predicting.plain_responses,
    }
    results = take_turns(contenders, thirds(photos.files))

    def selected(found: list) -> set[int]:
        return set(Study.of(np.array(found), photos.labels, 300, 0.5).selected.tolist())

    def quality(found: list) -> str:
        shared = selected(found) & selected(results["plain loop"].answers)
        return f"{len(shared)} of 300 concepts shared"

    show(
        f"ResNet-18's responses to 27 crops, {len(photos.files)} photos",
        results,
        len(photos.files),
        quality,
    )


def fine_tuning(data: Dataset, model: Model) -> None:
    contenders = {
        "os2e run": training.os2e_objects,
        "  one regime, one fold": partial(
            training.os2e_objects, "regimes=[initialization]", "training.folds=1"
        ),
        "fastai's fine_tune": training.fastai_fine_tune,
        "timm loop": training.timm_loop,
    }
    results, photos = take_turns(contenders, [data]), len(data.train.files + data.test.files)
    show("Fine-tuning ResNet-18, once", results, photos, lambda found: f"accuracy {found[0]:.1%}")


def ingest(data: Dataset, model: Model) -> None:
    contenders = {"os2e": ingesting.os2e_decoding, "Pillow, full decode": ingesting.pillow_in_full}
    with TemporaryDirectory() as scratch:
        making = {"": partial(partial, ingesting.camera_jpegs, folder=Path(scratch))}
        files = take_turns(making, [data.train.some(24).files])[""].answers
        megabytes = np.mean([Path(file).stat().st_size for file in files]) / 1e6
        results = take_turns(contenders, [files] * 5)
    full = np.array(results["Pillow, full decode"].answers, dtype=np.float32)

    def quality(found: list) -> str:
        return f"pixels differ by {np.abs(full - found).mean():.1f} of 255"

    show(f"Decoding 12-megapixel JPEGs of {megabytes:.1f} MB", results, len(full), quality)


ROWS = {
    row.__name__: row for row in (one_crop, all_crops, six_views, responses, fine_tuning, ingest)
}


def main(folder: Path, rows: list[str], model: str | None) -> None:
    if unknown := set(rows) - set(ROWS):
        raise SystemExit(f"no row {min(unknown)}; choose from {', '.join(ROWS)}")
    data, trained = read_dataset(folder), cache(lambda: model or os2e_run(folder)["run_id"])
    for row in rows or ROWS:
        ROWS[row](data, trained)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--model")
    with home():
        main(**vars(parser.parse_args()))
