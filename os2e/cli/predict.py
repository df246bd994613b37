"""`os2e predict`."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

import os2e
from os2e.cli import options
from os2e.cli.cluster_options import Destination, Pods, grouped
from os2e.cli.naming import named
from os2e.cli.output import percent, say
from os2e.cli.submit import send_labelling
from os2e.errors import UserError
from os2e.files.new_folders import check_empty, staged_folder
from os2e.files.spreadsheets import write_csv

if TYPE_CHECKING:
    from os2e.inference.archive import Request
    from os2e.inference.predictor import Options, Prediction

_NONE = "none of these"
_LISTED = 3
"""Of an event's moments, in a table. JSON and --moments have them all."""


@grouped
def predict(
    model: options.Model,
    paths: Annotated[list[str], Argument(help="Photos, clips, folders, or s3:// prefixes.")],
    fast: Annotated[
        bool, Option("--fast", help="Run one view of one stream; a little less accurate.")
    ] = False,
    exact: Annotated[
        bool, Option("--exact", help="Run the paper's 54 separate crops; far slower.")
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Name the objects and scenes that speak for each answer.")
    ] = False,
    always_answer: Annotated[
        bool, Option("--always-answer", help=f'Give the closest event, never "{_NONE}".')
    ] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, with every event's score.")] = False,
    as_json: options.Json = False,
    output: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Write Parquet there, local or s3://. It can be resumed."),
    ] = None,
    moments: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Write a detector's moments there, as CSV and WebVTT."),
    ] = None,
    device: options.Device = "auto",
    *,
    destination: Destination,
    pods: Pods,
) -> None:
    """Label photos or clips, printing one result or one error for each file."""
    if as_csv and (as_json or output):
        raise UserError("choose one of --csv, --json and --output")
    if moments and output:
        raise UserError("choose one of --moments and --output, whose Parquet holds the moments")
    if fast and exact:
        raise UserError("choose one of --fast and --exact")
    asked: Options = {"exact": exact, "explain": explain, "always_answer": always_answer}
    if fast:  # a folder of labels remembers its options, and older ones have not this key
        asked["fast"] = True
    if destination.is_remote(pods) and not output:
        raise UserError("say where the cluster is to put the labels: --output s3://BUCKET/FOLDER")
    model = named(model)
    if output:
        from os2e.files.storage import absolute
        from os2e.inference.archive import Request

        request = Request(
            model=model, paths=[*map(absolute, paths)], output=absolute(output), options=asked
        )
        if destination.host:
            request.check()  # here, as the cluster would refuse it only minutes later
            send_labelling(request, destination, pods, as_json)
        else:
            _label_here(request, device, as_json)
        return
    recogniser = os2e.load(model, device=device)
    predictions = recogniser.predict_each(paths, **asked)
    if moments:
        if not recogniser.reads_clips:
            raise UserError("--moments needs a model of os2e detect that reads clips")
        check_empty(moments)
        predictions = _keeping_moments(predictions, recogniser.folder, moments)
    if as_json:
        _print_json(predictions)
    elif as_csv:
        write_csv(
            sys.stdout, _csv_rows(predictions, recogniser.events, explain, recogniser.reads_clips)
        )
    else:
        _print_table(
            predictions, max(map(len, [_NONE, *recogniser.events])), recogniser.reads_clips
        )


def _keeping_moments(
    predictions: Iterable["Prediction"], bundle: Path, folder: Path
) -> Iterator["Prediction"]:
    """Pass the predictions on, and after the last write their moments into a new folder."""
    from os2e.inference.detector_bundle import DetectorManifest
    from os2e.inference.moment_files import write_moments

    clips = []
    for answer in predictions:
        clips += [(answer["path"], answer["moments"])] if "moments" in answer else []
        yield answer
    with staged_folder(folder) as staged:
        write_moments(staged, clips, DetectorManifest.read(bundle))


def _label_here(request: "Request", device: str, as_json: bool) -> None:
    from os2e.cli.bars import Bars
    from os2e.features.store import FeatureStore
    from os2e.inference.archive import Archive
    from os2e.outages import patience

    archive, recogniser = Archive(request), os2e.load(request.model, device=device)
    recogniser.check(cast("Options", request.options))
    with Bars().single("labelling"):
        left = archive.plan(recogniser.folder, shards=1)
        with patience():
            encoded = sum(len(archive.label(recogniser, shard, FeatureStore())) for shard in left)
            archive.finish()
    say(json.dumps({"output": request.output, "encoded": encoded}) if as_json else request.output)


def _print_json(predictions: Iterable["Prediction"]) -> None:
    opening = "["
    for prediction in predictions:
        print(opening, json.dumps(prediction), sep="\n", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _csv_rows(
    predictions: Iterable["Prediction"], events: list[str], explain: bool, clips: bool
) -> Iterator[list[object]]:
    because = ["because"] * explain + ["best moments"] * clips
    yield [
        "path",
        "event",
        "closest",
        "probability",
        "error",
        *because,
        *(f"p({e})" for e in events),
    ]
    for answer in predictions:
        scores = [round(score, 6) for score in answer.get("scores", {}).values()]
        yield [
            answer["path"],
            answer.get("event"),
            answer.get("closest"),
            max(scores, default=None),
            answer.get("error"),
            *([_because(answer)] if explain else []),
            *([_moments(answer)] if clips else []),
            *scores,
            *[None] * (len(events) - len(scores)),
        ]


def _print_table(predictions: Iterable["Prediction"], width: int, clips: bool) -> None:
    say(f"{'event':<{width}}  {'%':>5}  {'file' if clips else 'photo'}")
    for answer in predictions:
        if "error" in answer:
            say(f"{'error':<{width}}  {'':>5}  {answer['path']}: {answer['error']}")
            continue
        chance = percent(answer["scores"][answer["event"] or answer["closest"]])
        if answer["event"] is None:
            say(f"{_NONE:<{width}}  {'':>5}  {answer['path']}  (closest: {answer['closest']})")
        else:
            say(f"{answer['event']:<{width}}  {chance:>5}  {answer['path']}")
        if reasons := _because(answer) or _moments(answer):
            say(f"{'':<{width}}  {'':>5}    {reasons}")


def _because(answer: "Prediction") -> str:
    reasons = answer.get("because", {}).items()
    return "; ".join(f"{stream}: {', '.join(concepts)}" for stream, concepts in reasons if concepts)


def _moments(answer: "Prediction") -> str:
    return "; ".join(
        f"{event} at " + ", ".join(f"{m['start']:.1f}-{m['end']:.1f} s" for m in moments[:_LISTED])
        for event, moments in answer.get("moments", {}).items()
    )
