"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    str,
    Argument(help="Class folders, a label table, or a folder with train.lst; local or s3://."),
]
Model = Annotated[
    str, Argument(help='A run (id, unique prefix or "latest"), a bundle folder, or a models:/ URI.')
]
Run = Annotated[str, Argument(help='An id, a unique prefix of one, or "latest".')]
Preset = Annotated[str, Option(metavar="NAME", help="quick (a laptop), best, paper or smoke.")]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="YAML settings to lay over the preset.")
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Change a setting: training.epochs=8. A list sweeps it."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or mps.")]
Exemplars = Annotated[
    str,
    Argument(
        metavar="DATA", help="Event folders, a label table, or NIST's JudgementMD; local or s3://."
    ),
]
Test = Annotated[str | None, Option(metavar="DATA", help="The items to rank, with labels or not.")]
Features = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Your own feature, as .npz or Parquet. Repeatable."),
]
Detect = Annotated[bool, Option("--detect", help="The pipeline of os2e detect, not of os2e run.")]
