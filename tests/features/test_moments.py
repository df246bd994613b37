"""Moments and stretches of long clips, and what decoding them costs."""

import tracemalloc
from itertools import chain

import numpy as np
import pytest

from os2e.backbones.sources import build_source
from os2e.features.clips import ClipExtractor
from os2e.features.moments import Moments
from os2e.features.names import MOMENTS
from os2e.features.settings import ClipSettings
from os2e.features.stretches import tiles, windows
from os2e.media.clips import open_clip
from os2e.media.video import decoder

from films import counting, number_of, rolling, write_film


@pytest.mark.parametrize("seed", range(20))
def test_moments_cover_a_clip_and_stretches_stay_inside_their_shots(seed):
    rng = np.random.default_rng(seed)
    seconds, step = rng.uniform(9, 3000), rng.choice([0.5, 2, 4])
    cuts, keys = (np.sort(rng.uniform(-1, seconds + 1, rng.integers(0, 400))) for _ in range(2))
    moments = Moments.by_shot(seconds, step, cuts.tolist(), keys.tolist())
    lengths = np.diff(moments.edges)
    assert (moments.edges[0], moments.edges[-1]) == (0, seconds)
    assert step / 2 - 1e-9 <= lengths.min() and lengths.max() <= 1.5 * step + 1e-9
    apart = cuts[(np.diff(cuts, prepend=0) > step / 2) & (step < cuts) & (cuts < seconds - step)]
    assert np.isin(apart, moments.edges).all()

    for spans in (tiles(moments.shots), windows(moments.shots)):
        assert (moments.shots[spans[:, 0]] == moments.shots[spans[:, 1] - 1]).all()
        assert {at for span in spans for at in range(*span)} == set(range(len(lengths)))
    assert np.diff(tiles(moments.shots)).sum() == len(lengths)


@pytest.mark.parametrize("encoder", [{"g": "250"}, {"g": "50", "sc_threshold": "0"}])
def test_cuts_are_found_whether_or_not_the_encoder_put_key_frames_there(encoder, tmp_path):
    shots = (rolling(seed, (1, 0), count) for seed, count in enumerate((64, 73, 48, 70)))
    path = write_film(tmp_path / "a.mp4", chain.from_iterable(shots), encoder=encoder)
    with open_clip(str(path)) as clip:
        moments = Moments.of(clip, ClipSettings())
    starts = moments.edges[1:-1][np.diff(moments.shots) > 0]
    assert starts == pytest.approx([3.2, 6.85, 9.25], abs=0.2)


def test_frames_that_nothing_refers_to_are_skipped_and_the_right_ones_still_come(
    tmp_path, monkeypatch
):
    encoder = {"g": "200", "sc_threshold": "0", "x264-params": "b-adapt=0"}
    path, decoded = write_film(tmp_path / "a.mp4", counting(400), encoder=encoder), []
    decode = decoder._decode
    monkeypatch.setattr(decoder, "_decode", lambda *given: decoded.append(1) or decode(*given))
    numbers = [*range(3, 400, 37), 398, 399]
    with open_clip(str(path)) as clip:
        frames = clip.frames(np.array(numbers) / 20, 224)
        assert [number_of(frame.pixels) for frame in frames] == numbers
    assert len(decoded) < 250


def test_a_long_clips_frames_do_not_pile_up_and_its_features_are_a_short_ones(classifier, tmp_path):
    build_source(classifier[0]).save(tmp_path)
    settings = ClipSettings(features=(), seconds_a_moment=1)
    extractor, peaks, found = ClipExtractor(settings, {"net": tmp_path}, {}, "cpu"), [], []
    for seconds in (20, 130, 290):
        frames = (np.kron(f, np.ones((2, 2, 1), np.uint8)) for f in rolling(0, (1, 1), seconds))
        path = write_film(tmp_path / "a.avi", frames, rate=1, encoder={"qmax": "2"})
        tracemalloc.start()
        found += extractor.describe([(str(path), None)], ["net"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(found[-1]["net"]) == len(found[-1][MOMENTS]) == seconds
    assert peaks[2] < 1.3 * peaks[1]
    assert found[2]["net"][:20] == pytest.approx(found[0]["net"], abs=1e-4)
