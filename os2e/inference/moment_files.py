"""Write clips' moments as one CSV table, and as a WebVTT file of chapters for each clip."""

import html
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath

from os2e.data.labels import file_names
from os2e.files.spreadsheets import save_csv
from os2e.inference.detector_bundle import DetectorManifest
from os2e.inference.predictor import Moment

TABLE, CHAPTERS = "moments.csv", "chapters"
ClipMoments = Mapping[str, Sequence[Moment]]
"""One clip's, by event."""


def write_moments(
    folder: Path, clips: Iterable[tuple[str, ClipMoments]], manifest: DetectorManifest
) -> None:
    """`clips` are paths with their moments. The table ranks each event's across all the clips."""
    listed, rows = list(clips), []
    thresholds = dict(zip(manifest.events, manifest.thresholds, strict=True))
    (folder / CHAPTERS).mkdir()
    names = file_names([PurePosixPath(path).stem for path, _ in listed])
    for (path, moments), name in zip(listed, names, strict=True):
        file = f"{CHAPTERS}/{name}.vtt"
        (folder / file).write_text(chapters(moments), encoding="utf-8")
        rows += [
            (
                event,
                path,
                m["start"],
                m["end"],
                m["score"],
                int(m["score"] > thresholds[event]),
                file,
            )
            for event, some in moments.items()
            for m in some
        ]
    rows.sort(key=lambda row: (row[0], -row[4]))
    titles = ("event", "path", "start", "end", "score", "detected", "chapters")
    save_csv(folder / TABLE, titles, rows)


def chapters(moments: ClipMoments) -> str:
    """WebVTT. Chapters may not overlap, so where events do, one chapter names them all."""
    named = [(event, each) for event, some in moments.items() for each in some]
    named.sort(key=lambda pair: -pair[1]["score"])
    times = sorted({time for _, each in named for time in (each["start"], each["end"])})
    cues = []
    for start, end in pairwise(times):
        title = ", ".join(
            f"{' '.join(event.split())} ({each['score']:.0%})"
            for event, each in named
            if each["start"] <= start < each["end"]
        )
        if title:
            cues.append(f"{clock(start)} --> {clock(end)}\n{html.escape(title, quote=False)}\n")
    return "\n".join(["WEBVTT\n", *(f"{number}\n{cue}" for number, cue in enumerate(cues, 1))])


def clock(seconds: float) -> str:
    """A time as WebVTT writes it: 01:02:03.400."""
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
