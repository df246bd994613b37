"""Named starting points for a run's settings."""

from collections.abc import Sequence
from pathlib import Path

from os2e.data.cells import text_of
from os2e.errors import UserError, suggest
from os2e.migrations import upgraded_settings
from os2e.settings.layers import S, Schema, Tree, assigned, parse, resolve
from os2e.settings.schema import Settings

DEFAULT = "quick"


def all_presets(schema: Schema = Settings) -> dict[str, Tree]:
    """One pipeline's presets, by name."""
    folder = Path(__file__).parent / ("" if schema is Settings else "detect")
    files = sorted(folder.glob("*.yaml"))
    return {file.stem: parse(file.read_text(encoding="utf-8"), file.name) for file in files}


def preset_named(preset: str, schema: Schema) -> Tree:
    """One of them, or an error that suggests another."""
    presets = all_presets(schema)
    if preset not in presets:
        raise UserError(f'there is no preset "{preset}"; {suggest(preset, presets)}')
    return presets[preset]


def load_settings(
    preset: str = DEFAULT, config: Path | None = None, assignments: Sequence[str] = ()
) -> Settings:
    """The photo pipeline's preset, under a settings file, under `key=value` assignments."""
    return laid_over(Settings, preset_named(preset, Settings), config, assignments)


def laid_over(
    schema: type[S],
    base: Tree,
    config: Path | None,
    assignments: Sequence[str],
    last: Tree | None = None,
) -> S:
    """`base` under a settings file, under `key=value` assignments, under `last`."""
    from_file = upgraded_settings(parse(text_of(str(config)), str(config))) if config else {}
    return resolve(schema, base, from_file, assigned(assignments), last or {})
