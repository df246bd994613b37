"""Download the networks of the presets named as arguments into the Hugging Face cache."""

import sys

from os2e.backbones.files import source_files, source_licence
from os2e.backbones.settings import is_url
from os2e.errors import UserError
from os2e.pipeline.presets import load_settings


def bake(preset: str) -> None:
    """Fetch every file of a preset's networks, and print their licences."""
    sources = {stream.name: stream.source for stream in load_settings(preset).streams}
    for name, source in sources.items():
        if any(is_url(file) for file in (source.checkpoint, source.classes) if file):
            raise UserError(
                f'cannot bake "{preset}": its {name} stream comes from a URL, not from the '
                "Hugging Face Hub; leave it out of PRESETS"
            )
    for name, source in sources.items():
        source_files(source)
        print(f"{preset}, {name}: {source.model} (licence: {source_licence(source)})")


if __name__ == "__main__":
    try:
        for preset in sys.argv[1:]:
            bake(preset)
    except UserError as error:
        sys.exit(str(error))
