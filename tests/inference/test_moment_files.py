"""Moments as WebVTT chapters."""

import av

from os2e.inference.moment_files import chapters


def test_chapters_never_overlap_and_a_name_stays_text(tmp_path):
    moments = {
        "<b>a --> b\n\n& c": [{"start": 3599.5, "end": 3610, "score": 0.9}],
        "花火": [{"start": 3605, "end": 3620, "score": 0.5}, {"start": 0, "end": 2, "score": 0.4}],
    }
    (path := tmp_path / "a.vtt").write_text(chapters(moments), encoding="utf-8")
    with av.open(str(path)) as container:
        cues = [(p.pts, p.duration, bytes(p).decode()) for p in container.demux() if p.size]
    name = "&lt;b&gt;a --&gt; b &amp; c (90%)"
    assert cues == [
        (0, 2000, "花火 (40%)"),
        (3599_500, 5500, name),
        (3605_000, 5000, f"{name}, 花火 (50%)"),
        (3610_000, 10_000, "花火 (50%)"),
    ]
