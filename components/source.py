"""The stage `source`."""

from pathlib import Path
from typing import NewType

from os2e.backbones.files import Traits, source_digests
from os2e.backbones.settings import SourceSettings
from os2e.errors import UserError
from os2e.planning.stage import Stage, Workspace
from os2e.records import Record

SourceFolder = NewType("SourceFolder", Path)
"""A source network, as `open_engine` reads it."""


class Pretrained(Record):
    """A pretrained network as it was when the run was planned."""

    settings: SourceSettings
    files: dict[str, str]
    """Their digests, by role."""
    traits: Traits

    def check_unchanged(self) -> None:
        """Refuse files that are no longer the ones in the key."""
        if source_digests(self.settings) != self.files:
            raise UserError(f"the files of {self.settings.model} changed; start the run again")


class BuildSource(Stage[SourceFolder]):
    """Load a stream's pretrained network, and give it its concept head and its 8-bit ranges."""

    name, component = "source", "plan"

    network: Pretrained
    more_names: list[str]
    """Concepts that join a vocabulary."""

    def run(self, job: Workspace) -> SourceFolder:
        """Write the network in one form that needs no download."""
        from safetensors.numpy import save_file

        from os2e.backbones import int8
        from os2e.backbones.engine import RANGES
        from os2e.backbones.sources import build_source

        source = build_source(self.network.settings, self.more_names)
        source.save(job.output)
        if ranges := int8.fixed_ranges(source):
            save_file(ranges, job.output / RANGES)
        self.network.check_unchanged()
        return SourceFolder(job.output)
