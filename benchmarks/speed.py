"""os2e and its peers take turns at the same work, from files to answers, on all the CPU's threads.

    python benchmarks/speed.py DATA [ROW ...] [--model MODEL]

A line gives the median ratio to the peer, photos a second, the time, the peak memory, and how good
the answers are. Loading a network is not timed. Without MODEL, `quick` is trained on DATA first.
"""

import argparse
import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageOps

import ingesting
from command import home, os2e_run
from labelled import Dataset, read_dataset
from turns import show, take_turns

Model = Callable[[], str]
TURNS = 3


def os2e_predictor(model: str, data: Dataset, **options: bool) -> Callable[[list[str]], list]:
    import os2e

    recogniser = os2e.load(model, device="cpu")
    recogniser.predict(data.train.some(64).files, **options)  # which compiles its networks
    return lambda files: [
        [data.events.index(answer["closest"])] for answer in recogniser.predict(files, **options)
    ]


def peer_predictor(network: str, data: Dataset) -> Callable[[list[str]], list]:
    import peers

    return peers.predictor(getattr(peers, network), data)


def predict(data: Dataset, model: Model) -> None:
    """A peer's accuracy is that of whichever of its heads does best on these very photos."""
    photos, ours = data.test.some(1200), partial(os2e_predictor, model(), data)

    def quality(answers: list) -> str:
        return f"accuracy {max(map(photos.accuracy, np.transpose(answers))):.1%}"

    for title, options, peer in (
        ("predict", {}, "SIGLIP"),
        ("predict --fast", {"fast": True}, "CLIP"),
    ):
        contenders = {
            title: partial(ours, **options),
            f"{peer}, OpenVINO int8": partial(peer_predictor, peer, data),
        }
        shares = [share.tolist() for share in np.array_split(photos.files, TURNS)]
        results = take_turns(contenders, shares)
        show(f"{len(photos.files)} photos", results, len(photos.files), quality)


def edit(data: Dataset, model: Model) -> None:
    """DATA must hold train/CLASS. The ten new photos are mirror images."""
    with TemporaryDirectory() as scratch, home(fresh=True):
        copy = shutil.copytree(data.folder, Path(scratch, "photos"))
        first, folders = os2e_run(copy)["seconds"], sorted((copy / "train").iterdir())
        photos = [next(folders[n % len(folders)].iterdir()) for n in range(13)]
        for number, photo in enumerate(photos[3:]):
            ImageOps.mirror(Image.open(photo)).convert("RGB").save(
                photo.with_name(f"+{number}.jpg")
            )
        for photo, folder in zip(photos[:3], folders[1:], strict=False):
            photo.rename(folder / f"moved-{photo.name}")
        edited, unchanged = os2e_run(copy), os2e_run(copy)["seconds"]
    print(
        f"\nA first run takes {first:.0f} s; after three label fixes and ten new photos, "
        f"{edited['seconds']:.0f} s ({edited['seconds'] / first:.0%}), encoding "
        f"{edited['items']['encoded']}; with nothing changed, {unchanged:.0f} s."
    )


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


ROWS = {row.__name__: row for row in (predict, edit, ingest)}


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
