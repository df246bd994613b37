"""Named starting points for a run's settings."""

from collections.abc import Sequence
from pathlib import Path

from os2e.data.cells import text_of
from os2e.errors import UserError, suggest
from os2e.settings.layers import Tree, assigned, parse, resolve
from os2e.settings.schema import Settings

DEFAULT = "quick"


def all_presets() -> dict[str, Tree]:
    files = sorted(Path(__file__).parent.glob("*.yaml"))
    return {file.stem: parse(file.read_text(encoding="utf-8"), file.name) for file in files}


def load_settings(
    preset: str = DEFAULT, config: Path | None = None, assignments: Sequence[str] = ()
) -> Settings:
    """The preset, under a settings file, under `key=value` assignments."""
    presets = all_presets()
    if preset not in presets:
        raise UserError(f'there is no preset "{preset}"; {suggest(preset, presets)}')
    return laid_over(presets[preset], config, assignments)


def laid_over(base: Tree, config: Path | None, assignments: Sequence[str]) -> Settings:
    from_file = parse(text_of(str(config)), str(config)) if config else {}
    return resolve(base, from_file, assigned(assignments))
