import tracemalloc

import numpy as np
import pytest

from os2e.features.clips import ClipExtractor
from os2e.features.descriptors import bags, gradients, motion
from os2e.features.names import SECONDS
from os2e.features.settings import BAGS, ClipSettings
from os2e.media.clips import open_clip

from films import rolling, write_film
from samples import picture


def test_speed_is_measured_in_seconds_not_frames(tmp_path):
    def described(name, step, times):
        with open_clip(str(write_film(tmp_path / name, rolling(0, step, 12), times))) as clip:
            return motion.motion(list(clip.frames(motion.OFFSETS, 224)))

    usual = described("a.mp4", (1, 0), None)
    fewer_frames = described("b.mp4", (2, 0), np.arange(12) / 10)
    faster = described("c.mp4", (3, 0), None)
    assert np.abs(usual - fewer_frames).sum() < np.abs(usual - faster).sum() / 2


def test_memory_does_not_grow_with_a_clips_length(tmp_path):
    words = {"colour-sift": np.random.default_rng(0).random((4, 384), dtype=np.float32)}
    extractor, peaks = ClipExtractor(ClipSettings(max_moments=4), {}, words, "cpu"), []
    for seconds in (10, 100):
        path = write_film(tmp_path / "a.avi", rolling(0, (1, 1), seconds), np.arange(seconds))
        tracemalloc.start()
        (found,) = extractor.describe([(str(path), None)], extractor.names)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found[SECONDS] > seconds - 2
    assert peaks[1] < 1.3 * peaks[0]


def test_cell_sums_on_a_case_worked_on_paper():
    across = np.array([[2, 0], [0, -1]], dtype=np.float32)
    maps = gradients.directions(across, np.array([[0, 3], [0, 0]], dtype=np.float32))
    sums = gradients.cell_sums(maps, np.array([[1, 1]]), np.array([2]), 2)[0]
    expected = np.zeros((4, 8))
    expected[0, 0], expected[1, 2], expected[3, 4] = 2, 3, 1
    assert sums == pytest.approx(expected, abs=0.01)


def test_trajectories_follow_what_moves(tmp_path):
    with open_clip(str(write_film(tmp_path / "a.mp4", rolling(0, (2, 0), 30)))) as clip:
        found = list(bags.EXTRACTORS["trajectories"](clip, 0, clip.seconds))
    places, descriptors = (np.concatenate([p[part] for p in found]) for part in (1, 2))
    assert descriptors.shape[1] == 426 and len(descriptors) > 20
    across, down = np.median(descriptors[:, :30].reshape(-1, 15, 2).sum(axis=1), axis=0)
    assert across > 10 * abs(down)
    assert np.median(places[:, 1]) == pytest.approx(24 / 96, abs=0.1)


@pytest.mark.parametrize("bag", BAGS)
def test_each_grid_of_a_bag_counts_every_point_and_odd_files_do_no_harm(bag, tmp_path):
    path = str(write_film(tmp_path / "a.mp4", rolling(0, (2, 0), 30)))
    codebook = bags.fit_codebook(bag, [path, str(tmp_path / "gone.mp4")], 8, 0)
    picture(0, (9, 5)).save(tmp_path / "tiny.png")
    tiny = write_film(tmp_path / "tiny.mp4", [np.zeros((2, 2, 3), dtype=np.uint8)] * 30)
    extractor = ClipExtractor(ClipSettings(), {}, {bag: codebook}, "cpu")
    files = [path, str(tmp_path / "tiny.png"), str(tiny), b""]
    found, *odd = extractor.describe([(file, None) for file in files], [bag])
    whole, quarters, thirds = np.split(found[bag].mean(axis=0).reshape(8, 8), [1, 5])
    assert whole.sum() > 0
    assert whole[0] == pytest.approx(quarters.sum(axis=0)) == thirds.sum(axis=0)
    assert [each[bag].sum() for each in odd[:2]] == [0, 0] and odd[2] == "empty file"
