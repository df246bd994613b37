"""The stage `features` of `os2e detect`."""

from collections.abc import Sequence

from os2e.backbones.settings import Device
from os2e.components.detection.codebook import CodebookFolder, load_codebooks
from os2e.components.features import Features
from os2e.components.source import SourceFolder
from os2e.features.filling import Extractor, References, StoredFeatures
from os2e.features.settings import Bag, ClipSettings
from os2e.features.vectors import VectorExtractor
from os2e.parallel import chunks
from os2e.planning.stage import Input, Workspace


class ClipFeatures(Features):
    """Compute the features of each new clip or photo."""

    sources: dict[str, Input[SourceFolder]]
    codebooks: dict[Bag, Input[CodebookFolder]]
    clips: ClipSettings
    device: Device

    def extractors(self, job: Workspace) -> Sequence[Extractor]:
        """One, for the networks, the motion and the bags of words."""
        from os2e.features.clips import ClipExtractor

        sources = {name: source.read() for name, source in self.sources.items()}
        return [ClipExtractor(self.clips, sources, load_codebooks(self.codebooks), self.device)]


class GivenFeatures(Features):
    """Join the user's feature files to the items, by their ids."""

    files: dict[str, str]
    """Their digests, by location."""

    def extractors(self, job: Workspace) -> Sequence[Extractor]:
        """One for each file."""
        ids = sorted(set(job.listing(self.part).digests()))
        return [VectorExtractor(file, digest, ids) for file, digest in self.files.items()]

    def run(self, job: Workspace) -> References:
        """An item that no file has is left out."""
        found = super().run(job)
        stored, lacking = StoredFeatures(job.writer().store, found), found.digests
        for name in found.shards:
            rows = (row for some in chunks(lacking, 256) for row in stored.read(name, some))
            lacking = [id_ for id_, row in zip(lacking, rows, strict=True) if not len(row)]
        errors = dict.fromkeys(lacking, "no feature file has its id")
        return References(
            digests=sorted({*found.digests} - {*errors}), errors=errors, shards=found.shards
        )
