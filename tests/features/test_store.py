"""The feature store's files, under damage, rival writers and kills."""

import errno
import multiprocessing
import os
import shutil
import signal
import threading
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

from os2e.data.dataset import Dataset, Item
from os2e.errors import DamagedError, UserError
from os2e.features.filling import Writer
from os2e.features.store import FeatureStore, Table
from os2e.files import storage
from os2e.parallel import ahead

KEY, OTHER = "a" * 64, "b" * 64


def feature(item):
    return np.random.default_rng(int(item)).normal(size=(int(item) % 3, 5)).astype(np.float16)


def append(folder, items):
    FeatureStore(folder).append(KEY, {str(item): feature(item) for item in items}, "me")


def table(folder, key=KEY):
    return FeatureStore(folder).tables([key])[key]


def assert_right(found, items):
    items = [str(item) for item in items]
    assert found.has(items).all()
    for item, array in zip(items, found.read(items), strict=True):
        assert array.dtype == np.float16 and np.array_equal(array, feature(item))


def test_arrays_come_back_by_item_in_any_order_from_their_own_table(tmp_path):
    append(tmp_path, range(10))
    append(tmp_path, range(5, 30))
    assert_right(table(tmp_path), [29, 0, 7, 7, 12])
    assert table(tmp_path).has(["3", "30"]).tolist() == [True, False]
    assert not table(tmp_path, OTHER).has(["3"]).any()
    with pytest.raises(DamagedError):
        table(tmp_path).read(["30"])


def append_many(folder, start):
    for first in range(start, start + 200, 10):
        append(folder, range(first, first + 10))


def test_two_writers_at_once_lose_nothing(tmp_path):
    context = multiprocessing.get_context("spawn")
    writers = [context.Process(target=append_many, args=[tmp_path, start]) for start in (0, 100)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0, 0]
    assert_right(table(tmp_path), range(300))


def append_until_killed(folder, renames):
    """SIGKILL when a file is written but has not got its name yet."""
    replace = storage.Path.replace

    def counted(path, target):
        nonlocal renames
        if not (renames := renames - 1):
            os.kill(os.getpid(), signal.SIGKILL)
        replace(path, target)

    storage.Path.replace = counted
    append_many(folder, 0)


@pytest.mark.parametrize("renames", [3, 4])
def test_a_killed_writer_leaves_whole_shards_or_none(tmp_path, renames):
    context = multiprocessing.get_context("spawn")
    (writer := context.Process(target=append_until_killed, args=[tmp_path, renames])).start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL
    assert table(tmp_path).has([str(item) for item in range(20)]).sum() == 10
    append(tmp_path, range(10, 20))
    assert_right(table(tmp_path), range(20))


@pytest.mark.parametrize("suffix", ["arrow", "index"])
@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_damaged_shard_counts_as_missing(tmp_path, suffix, keep):
    append(tmp_path, range(10))
    (file,) = tmp_path.glob(f"*.{suffix}")
    append(tmp_path, range(10, 20))
    file.write_bytes(file.read_bytes()[: int(keep * file.stat().st_size)])
    assert table(tmp_path).has(["3", "13"]).tolist() == [False, True]
    append(tmp_path, range(10))
    assert_right(table(tmp_path), range(20))


def test_an_index_that_names_the_wrong_items_is_never_believed(tmp_path):
    append(tmp_path, range(10))
    (first,) = tmp_path.glob("*.index")
    append(tmp_path, range(10, 20))
    (second,) = set(tmp_path.glob("*.index")) - {first}
    first.write_bytes(second.read_bytes())
    with pytest.raises(DamagedError):
        Table(FeatureStore(tmp_path), [first.stem]).read(["13"])
    assert_right(table(tmp_path), range(10, 20))


def test_a_shard_that_cannot_be_read_just_now_is_not_thrown_away(tmp_path, monkeypatch):
    append(tmp_path, range(10))
    with monkeypatch.context() as patch, pytest.raises(UserError, match="cannot be read"):
        patch.setattr("hashlib.file_digest", Mock(side_effect=OSError(errno.EIO, "I/O error")))
        table(tmp_path).has(["3"])
    assert_right(table(tmp_path), range(10))


def test_nothing_is_stored_of_a_file_that_changed_while_it_was_read(tmp_path):
    for name in "12":
        (tmp_path / name).write_text(name)
    items = Dataset(items=[Item(name, location=str(tmp_path / name)) for name in "12"]).digested()
    writer = Writer(FeatureStore(tmp_path / "features"))
    for item in items.items:
        writer.add(item, {KEY: feature(item.path)})
    (tmp_path / "1").write_text("another")
    writer.flush()
    assert table(tmp_path / "features").has(items.digests()).tolist() == [False, True]


class Bucket:
    """A remote folder whose downloads wait for each other, in twos."""

    def __init__(self, folder):
        self.folder, self.fetched, self.pair = folder, [], threading.Barrier(2, timeout=60)

    def stamps(self):
        return {file.name: "" for file in self.folder.iterdir()}

    def download(self, name, file):
        self.pair.wait()
        self.fetched.append(name)
        shutil.copy(self.folder / name, file)


def test_a_remote_tables_shards_come_side_by_side_and_once_however_many_read(tmp_path):
    for start in range(0, 40, 10):
        append(tmp_path / "bucket", range(start, start + 10))
    bucket = Bucket(tmp_path / "bucket")
    remote = FeatureStore(tmp_path / "cache", bucket).tables([KEY])[KEY]
    list(ahead(partial(assert_right, remote), [range(40)] * 4, threads=4))
    assert sorted(bucket.fetched) == sorted(bucket.stamps())


def test_pixels_of_any_shapes_come_back_as_they_were(tmp_path):
    rng = np.random.default_rng(0)
    photos = {str(n): rng.integers(256, size=(n, 9 - n, 3), dtype=np.uint8) for n in range(1, 9)}
    FeatureStore(tmp_path).append(KEY, photos, "me")
    assert all(map(np.array_equal, table(tmp_path).read(list(photos)), photos.values()))
