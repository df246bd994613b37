import shutil
import tracemalloc
from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import ImageEnhance

from os2e.data import duplicates
from os2e.data.audit import inspect
from os2e.data.dataset import POSITIVE, Dataset, Item
from os2e.data.duplicates import SIDE, duplicate_sets, fingerprint
from os2e.data.settings import PhotoSettings, SplitSettings
from os2e.data.splits import with_splits
from os2e.errors import UserError
from os2e.media.decoding import decode

from samples import encoded, numbered, picture, write_photos


def labelled(path, event, **fields):
    return Item(path, {event: POSITIVE}, **fields)


def split(photos, copies=None, *, make_test=True, **settings):
    """Photos with the same number in `copies` get the same fingerprint."""
    noise = np.random.default_rng(0).integers(0, 256, (len(photos), SIDE, SIDE, 3), np.uint8)
    fingerprints = None if copies is None else noise[copies]
    dataset = Dataset(items=photos)
    made = with_splits(dataset, fingerprints, SplitSettings(**settings), make_test=make_test)
    assert all(item.split == made.items[item.unit].split for item in made.items)
    return [item.split for item in made.items]


def audit(data):
    return inspect(str(data), PhotoSettings(), SplitSettings())


def test_a_split_is_stratified_seeded_and_steady():
    photos = [
        labelled(f"{e}/{n}", e)
        for e, size in {"a": 100, "b": 25, "c": 3}.items()
        for n in range(size)
    ]
    splits = split(photos)
    counts = Counter(zip((photo.event for photo in photos), splits, strict=True))
    assert [[counts[e, s] for s in ("train", "val", "test")] for e in "abc"] == [
        [64, 16, 20],
        [16, 4, 5],
        [1, 1, 1],
    ]
    assert splits == split(photos) != split(photos, seed=1)
    grown = split([*photos, labelled("a/new", "a")])
    assert sum(old != new for old, new in zip(splits, grown, strict=False)) <= 2


@pytest.mark.parametrize("seed", range(10))
def test_duplicates_albums_and_groups_stay_on_one_side(seed):
    rng = np.random.default_rng(seed)
    photos = [
        labelled(str(n), "abc"[n % 3], album=f"{n % 3}/{rng.integers(12)}" if n < 90 else None,
                 group=str(rng.integers(15)) if n > 250 else None)
        for n in range(300)
    ]  # fmt: skip
    copies = np.where(rng.random(300) < 0.1, rng.integers(300, size=300), np.arange(300))
    splits, sides = split(photos, copies, seed=seed), defaultdict(set)
    for photo, copy, side in zip(photos, copies, splits, strict=True):
        for bond in {photo.album, photo.group, int(copy)} - {None}:
            sides[bond].add(side)
    assert all(len(found) == 1 for found in sides.values())
    assert 45 <= splits.count("test") <= 75


def test_a_class_too_small_to_split_is_named():
    enough = [labelled(f"a/{n}", "a") for n in range(9)]
    with pytest.raises(UserError, match='"b" is too small to split 3 ways: it has 2 photo'):
        split(enough + [labelled(f"b/{n}", "b") for n in range(2)])
    one_album = enough + [labelled(f"b/{n}", "b", album="b/all") for n in range(9)]
    with pytest.raises(UserError, match=r"split\.albums=false"):
        split(one_album)
    assert set(split(one_album, albums=False)[9:]) == {"train", "val", "test"}


def test_a_class_of_one_album_trains_whole_when_only_validation_photos_are_needed():
    photos = [
        labelled(f"{e}/{n}", e, album="c" if e == "c" else None) for e in "abc" for n in range(5)
    ]
    splits = split(photos, make_test=False)
    assert [splits[at : at + 5].count("val") for at in (0, 5, 10)] == [1, 1, 0]


def test_near_copies_are_found_and_other_photos_are_not():
    originals = [picture(seed, (400, 300)) for seed in range(60)]
    edits = [
        lambda image: encoded(image, "PNG"),
        lambda image: encoded(image.resize((133, 100)), quality=40),
        lambda image: encoded(ImageEnhance.Brightness(image).enhance(0.9)),
        lambda image: encoded(image.crop((4, 3, 396, 297))),
    ]
    found = duplicate_sets(
        np.stack([fingerprint(decode(edit(image), 256)) for image in originals for edit in edits])
    )
    by_photo = found.reshape(60, 4)
    assert (by_photo == by_photo[:, :1]).all()
    assert len(set(found)) == 60


def test_a_crowd_of_copies_is_not_compared_pair_by_pair(monkeypatch):
    compared, look_alike = [], duplicates._look_alike
    monkeypatch.setattr(
        duplicates, "_look_alike", lambda a, b: compared.append(len(a)) or look_alike(a, b)
    )
    noise = np.random.default_rng(0).integers(-2, 3, (2000, 16, 16, 3))
    crowd = (fingerprint(np.asarray(picture(0))) + noise).clip(0, 255).astype(np.uint8)
    assert len(set(duplicate_sets(crowd))) == 1
    assert sum(compared) < 100 * len(crowd)


def test_leaks_conflicts_and_broken_photos_in_the_users_split_are_reported(tmp_path):
    write_photos(tmp_path, numbered(["train/a", "train/b", "test/a", "test/b"], 6))
    shutil.copy(tmp_path / "train/a/0.jpg", tmp_path / "test/a/leak.jpg")
    shutil.copy(tmp_path / "test/b/0.jpg", tmp_path / "test/a/conflict.jpg")
    (tmp_path / "train/b/cut.jpg").write_bytes((tmp_path / "train/b/0.jpg").read_bytes()[:900])
    found = audit(tmp_path)
    assert [{photo.path for photo in leak} for leak in found.leaks] == [
        {"train/a/0.jpg", "test/a/leak.jpg"}
    ]
    assert found.tainted == ["test/a/conflict.jpg", "test/a/leak.jpg", "test/b/0.jpg"]
    assert [photo.path for photo in found.rejected] == ["train/b/cut.jpg"]
    assert found.counts == {
        "train": {"a": 5, "b": 5},
        "val": {"a": 1, "b": 1},
        "test": {"a": 8, "b": 6},
    }


def test_too_many_broken_photos_stop_the_run(tmp_path):
    write_photos(tmp_path, numbered("ab", 5))
    for number in range(3):
        (tmp_path / f"a/{number}.jpg").write_text("not a photo")
    found = audit(tmp_path)
    assert found.problem.startswith("3 of 10 photos are unusable, such as a/0.jpg")
    assert len(found.rejected) == 3


def test_inspect_does_not_hold_the_photos_in_memory(tmp_path):
    content = encoded(picture(0, (384, 256)))
    (tmp_path / "data" / "a").mkdir(parents=True)
    for number in range(400):
        (tmp_path / "data" / "a" / f"{number}.jpg").write_bytes(content)
    tracemalloc.start()
    found = audit(tmp_path / "data")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.counts["train"] == {"a": 400}
    assert peak < 400 * (384 * 256 * 3) / 4
