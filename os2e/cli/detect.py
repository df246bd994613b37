"""`os2e detect` and `os2e score`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from os2e.cli import options
from os2e.cli.output import cost, percent, print_json, print_table, tell
from os2e.cli.run import Register, run_here
from os2e.errors import UserError
from os2e.files.new_folders import check_empty, staged_folder

_KEPT = ("rankings", "nist", "tables", "report.html")
_OF_CLIPS = ("moments.csv", "chapters")


def detect(
    data: Annotated[
        str | None,
        Argument(
            metavar="DATA",
            help="Event folders, a label table, or NIST's JudgementMD; local or s3://. "
            "Without it, descriptions alone rank the items of --test.",
        ),
    ] = None,
    test: options.Test = None,
    features: options.Features = None,
    preset: options.Preset = "quick",
    config: options.Config = None,
    assignments: options.Assignments = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FOLDER", help="Copy the rankings, moments and tables there."
        ),
    ] = None,
    register: Register = None,
    as_json: options.Json = False,
) -> None:
    """Learn events from a few exemplars and near misses, and rank an archive."""
    from os2e.pipeline.requests import detection_requests

    if output:
        check_empty(output)
    requests = detection_requests(
        data or test or "", preset, config, assignments or (), test, features or ()
    )
    if not (data or (test and requests[0].settings.descriptions)):
        raise UserError(
            'give DATA, or rank by words alone: --test ARCHIVE --set descriptions.EVENT="WORDS"'
        )
    if output and len(requests) > 1:
        raise UserError("--output takes one run; sweep first, then run your choice again")
    run_id = run_here(requests, register, as_json)[0]
    if output:
        _copy_results(run_id, output)
        tell(f"Copied to {output}")


def _file(help_: str) -> Any:
    return Option(metavar="FILE", help=help_)


def score(
    ref: Annotated[str, _file("TrialID and Targ.")],
    index: Annotated[str, _file("TrialID and EventID.")],
    detections: Annotated[str, _file("TrialID and Score.")],
    thresholds: Annotated[str, _file("EventID and DetectionThreshold.")],
    as_json: options.Json = False,
) -> None:
    """Compute NIST's MED metrics from its four files."""
    from os2e.evaluation.detection import nist

    found = nist.score(ref=ref, index=index, detections=detections, thresholds=thresholds)
    if as_json:
        print_json({event: measures._asdict() for event, measures in found.items()})
        return
    rows = (
        (event, percent(m.ap), cost(m.ndc), cost(m.min_ndc), percent(m.pmiss))
        for event, m in found.items()
    )
    print_table(("event", "AP, %", "NDC", "least NDC", "Pmiss, %"), rows)


def _copy_results(run_id: str, folder: Path) -> None:
    import shutil

    from os2e.tracking.artifacts import Artifacts
    from os2e.tracking.runs import run_artifact
    from os2e.tracking.store import connect

    files = Artifacts(connect(), run_id)
    with staged_folder(folder) as staged:
        for name in (*_KEPT, *(_OF_CLIPS if files.fetch(_OF_CLIPS[0]).exists() else ())):
            found = run_artifact(connect(), run_id, name)
            (shutil.copytree if found.is_dir() else shutil.copy)(found, staged / name)
