"""The stage `features`."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from os2e.components.source import SourceFolder
from os2e.features.filling import Extractor, References, fill
from os2e.features.settings import StreamFeatures
from os2e.planning.stage import Input, Stage, Workspace, load_output


class Features(Stage[References]):
    """Put the listed items' features into the store, computing only those that it lacks."""

    name, component, fans_out, gpu = "features", "responses", True, True

    part: str
    content: str
    """A digest of the items' contents, without their labels, paths or order."""

    @abstractmethod
    def extractors(self, job: Workspace) -> Sequence[Extractor]:
        """What computes the features."""

    def run(self, job: Workspace) -> References:
        """Fill the store with this shard's items."""
        listed = job.listing(self.part)
        digests = np.unique(listed.digests())
        mine = set(digests[job.shard.of(np.arange(len(digests)))].tolist())
        items = [item for item in listed.items if item.digest in mine]
        found = References.joined([fill(job.writer(), e, items) for e in self.extractors(job)])
        found.check_repeatable(items)
        return found

    def joined(self, parts: Sequence[Path]) -> References:
        """References to what all the shards stored."""
        return References.joined([load_output(References, part) for part in parts])

    def metrics(self, output: References) -> dict[str, float]:
        """How many distinct items have features, and how many could not be read."""
        return {"items": len(output.digests), "items_unreadable": len(output.errors)}


class PhotoFeatures(Features):
    """Decode each new photo once, for its thumbnail and for every stream's backbone."""

    sources: dict[str, Input[SourceFolder]]
    streams: dict[str, StreamFeatures]
    least_side_px: int

    def extractors(self, job: Workspace) -> Sequence[Extractor]:
        """One, for all the streams."""
        from os2e.backbones.engine import open_engine
        from os2e.features.photos import PhotoExtractor

        engines = {
            name: open_engine(self.sources[name].read(), **dict(stream.backbone))
            for name, stream in self.streams.items()
        }
        return [PhotoExtractor(engines, self.streams, self.least_side_px)]
