"""Photos a second on a GPU, beside timm, on the cores that this process may use.

    python benchmarks/gpu.py [feed] [training] [six-views] [quick] [--photos N] [--data FOLDER]

It needs neither KFP, MLflow nor a download: the weights are random, and without --data the
pictures are blotches, so it says nothing about accuracy. Loading the networks is not timed.
With --s3 s3://BUCKET/PREFIX, where it writes, the feed is timed from S3 too.
"""

import argparse
import copy
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

sys.path.append(str(Path(__file__).resolve().parents[1]))

import numpy as np
import torch

from os2e.backbones.engine import Engine, open_engine
from os2e.backbones.views import CENTRE_CROP, PAPER_VIEWS, View, ViewSettings
from os2e.features.filling import StoredFeatures
from os2e.features.store import FeatureStore
from os2e.features.stored_photos import StoredPhotos
from os2e.files import storage
from os2e.inference.recogniser import Recogniser
from os2e.parallel import THREADS
from os2e.transfer.crops import cached_crops, random_crops
from os2e.transfer.settings import TrainingSettings
from os2e.transfer.training import Examples, finetune

import timm_loops
from command import home
from random_models import (
    EVENTS,
    filled,
    kept,
    random_head,
    write_bundle,
    write_pictures,
    write_source,
)

EPOCHS, SIDE, STREAM = 4, 256, "objects"
QUICK = ("vit_base_patch32_clip_quickgelu_224", "vit_base_patch16_siglip_224")


class Idle(torch.nn.Module):
    """A network that does nothing: its features are a crop's first pixel."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images[:, :, 0, 0]


@dataclass
class Bench:
    scratch: Path
    files: list[str]
    device: torch.device
    model: str
    vits: list[str]
    batch: int
    turns: int
    s3: str | None

    def feed(self) -> None:
        """Random crops, as far as the network's input, through the real training loop."""
        engine = self.engine("all")
        train = partial(self.train, engine, Idle(), 3)
        stored = self.stored(engine)
        ours = {
            "os2e": partial(train, stored),
            "os2e, filling the store too": lambda: train(self.stored(engine)),
        }
        self.race("Feed from disk", ours | self.timm_feeds(self.files, self.shrunk), EPOCHS)
        if not self.s3:
            return
        from os2e.tracking.remotes import located

        remote = located(f"{self.s3}/features", self.scratch, "")[1]
        for file in stored.features.store.folder.iterdir():
            remote.upload(file, file.name)
        uploaded = [[f"{self.s3}{file}" for file in each] for each in (self.files, self.shrunk)]
        for file, location in zip(self.files + self.shrunk, np.ravel(uploaded), strict=True):
            storage.write(str(location), Path(file).read_bytes())

        def with_empty_cache() -> None:
            with TemporaryDirectory(dir=self.scratch) as cache:
                store = FeatureStore(Path(cache), remote)
                features = StoredFeatures(store, stored.features.references)
                train(StoredPhotos(features, STREAM, stored.digests))

        ours = {"os2e, with an empty cache": with_empty_cache}
        self.race("Feed from S3", ours | self.timm_feeds(*uploaded), EPOCHS)

    def training(self) -> None:
        whole, last = self.engine("all"), self.engine(1)
        width = whole.head.weight.shape[1]
        train_whole, train_last = (partial(self.train, e, e.top, width) for e in (whole, last))
        contenders = {
            "os2e, all blocks": partial(train_whole, self.stored(whole)),
            "os2e, all blocks, filling the store too": lambda: train_whole(self.stored(whole)),
            "os2e, last block, cached, filling too": lambda: train_last(self.stored(last)),
        }
        for name, batches in self.timm_batches(self.files, self.shrunk).items():
            contenders[name] = timm_loops.training(self.model, batches, self.device)
        self.race(f"Training {self.model}", contenders, EPOCHS)

    def six_views(self) -> None:
        files, streams = self.files[: -(-len(self.files) // 2)], {STREAM: (self.source, 1, None)}
        model = self.recogniser(streams, PAPER_VIEWS, pooled=True)
        separate = self.recogniser(streams, PAPER_VIEWS)
        peer = timm_loops.prediction([self.model], timm_loops.paper_crops, files, self.device)
        contenders = {
            "os2e, crops pooled from six views": partial(model.predict, files),
            "os2e, 54 crops": partial(separate.predict, files),
            "timm, 54 crops": peer,
        }
        self.race(f"Predicting with {self.model}", contenders, len(files) / len(self.files))

    def quick(self) -> None:
        """The default preset's two networks, each on its own view of every photo."""
        streams, filling = {}, {}
        for name, vit, ratio in zip((STREAM, "scenes"), self.vits, ("keep", "square"), strict=True):
            streams[name] = (source := write_source(self.scratch / name, vit), "mlp", (ratio,))
            filling[name] = open_engine(source, "mlp", self.device.type), kept(View(ratio, 224, 1))
        model, crops = self.recogniser(streams, ViewSettings()), timm_loops.centre_and_square
        contenders = {
            "os2e, filling the store": partial(self.filled, filling, 224),
            "os2e, predicting": partial(model.predict, self.files),
            "timm": timm_loops.prediction(self.vits, crops, self.files, self.device),
        }
        self.race("The networks of `quick`", contenders, 1)

    @cached_property
    def source(self) -> Path:
        return write_source(self.scratch / "source", self.model)

    @cached_property
    def shrunk(self) -> list[str]:
        return timm_loops.shrunk_copies(self.files, self.scratch / "shrunk", SIDE)

    def engine(self, blocks: int | str) -> Engine:
        return open_engine(self.source, blocks, self.device.type)

    def recogniser(self, streams: dict, views: ViewSettings, pooled: bool = False) -> Recogniser:
        bundle = write_bundle(Path(mkdtemp(dir=self.scratch)), streams, views, pooled=pooled)
        return Recogniser(bundle, device=self.device.type)

    def filled(self, streams: dict, side: int) -> tuple[StoredFeatures, list[str]]:
        """Into an empty store, and with no file's digest known."""
        with home(fresh=True):
            return filled(FeatureStore(Path(mkdtemp(dir=self.scratch))), streams, self.files, side)

    def stored(self, engine: Engine) -> StoredPhotos:
        """The pixels if all blocks are trained, else the frozen part's activations."""
        features = kept(CENTRE_CROP) if len(engine.frozen) > 1 else kept(pixels_side_px=SIDE)
        stored, digests = self.filled({STREAM: (engine, features)}, SIDE)
        return StoredPhotos(stored, STREAM, digests)

    def train(self, engine: Engine, top: torch.nn.Module, width: int, photos: StoredPhotos) -> None:
        rows, kind, crops = np.arange(len(self.files)), "random", random_crops(engine, photos)
        if len(engine.frozen) > 1:
            kind, crops = "cached", cached_crops(engine, photos, [CENTRE_CROP])
        settings = TrainingSettings(crops=kind, epochs=EPOCHS, batch_size=self.batch)
        head, examples = random_head(EVENTS, width), Examples(crops, rows, rows % EVENTS)
        head.to(self.device)
        finetune(copy.deepcopy(top), head, examples, None, settings, learning_rate=1e-4, seed=0)

    def timm_batches(self, files: list[str], shrunk: list[str]) -> dict[str, Callable]:
        lists = {"timm, from copies shrunk beforehand": shrunk, "timm": files}
        return {
            name: timm_loops.training_batches(each * EPOCHS, SIDE, self.batch, self.device)
            for name, each in lists.items()
        }

    def timm_feeds(self, files: list[str], shrunk: list[str]) -> dict[str, Callable]:
        return {
            name: lambda batches=batches: deque(batches(), maxlen=0)
            for name, batches in self.timm_batches(files, shrunk).items()
        }

    def race(self, title: str, contenders: dict[str, Callable], passes: float) -> None:
        """Medians of the turns after one that warms up. The last contender is the peer."""
        seconds = {name: [] for name in contenders}
        for _ in range(1 + self.turns):
            for name, work in contenders.items():
                start = time.perf_counter()
                work()
                if self.device.type == "cuda":
                    torch.cuda.synchronize()
                seconds[name].append(time.perf_counter() - start)
        print(title)
        peer = np.array(list(seconds.values())[-1][1:])
        for name, (first, *times) in seconds.items():
            count, ratio = passes * len(self.files), np.median(peer / times)
            rates = f"{count / np.median(times):8.0f} photos/s ({count / first:6.0f} at first)"
            print(f"  {name:42}{rates} {ratio:5.1f}×", flush=True)


ROWS = {
    "feed": Bench.feed,
    "training": Bench.training,
    "six-views": Bench.six_views,
    "quick": Bench.quick,
}


def main(rows: list[str], photos: int, data: Path | None, device: str, **options: object) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("there is no GPU here; --device cpu tries the script itself")
    if unknown := set(rows) - ROWS.keys():
        raise SystemExit(f"there is no row {min(unknown)}; choose among {', '.join(ROWS)}")
    with TemporaryDirectory() as scratch, home(fresh=True):
        files = sorted(map(os.path.abspath, data.rglob("*.jpg")))[:photos] if data else []
        files = files or write_pictures(Path(scratch), photos)
        name = torch.cuda.get_device_name() if device == "cuda" else device
        print(f"\n{name}, {THREADS} cores, torch {torch.__version__}, {len(files)} photos")
        bench = Bench(Path(scratch), files, torch.device(device), **options)
        for row in rows or ROWS:
            ROWS[row](bench)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--model", default="resnet50", help="a ResNet of timm")
    parser.add_argument("--vits", nargs=2, default=QUICK, help="in place of the default preset's")
    parser.add_argument("--photos", type=int, default=512 if THREADS <= 4 else 2048)
    parser.add_argument("--data", type=Path, help="a folder of JPEGs")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--s3")
    main(**vars(parser.parse_args()))
