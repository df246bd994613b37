"""Every layout gives the same table, and so does the listing that is uploaded for a cluster."""

import hashlib
import json
import os
from dataclasses import replace

import numpy as np
import pytest

from os2e.data import uploads
from os2e.data.dataset import POSITIVE, RELATED, Dataset, Item
from os2e.data.detection import read_exemplars
from os2e.data.recognition import read_photos
from os2e.data.settings import PhotoSettings
from os2e.errors import UserError
from os2e.files import s3

TARGET = "s3://bucket/os2e"


def photos_at(location):
    return read_photos(str(location), PhotoSettings(max_unreadable=1))


def exemplars_at(location, test=None, *, needs_files=True):
    options = {"background": None, "needs_files": needs_files, "max_unreadable": 1}
    return read_exemplars(str(location), test, **options)


def written(folder, contents):
    for path, content in contents.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content)
    return folder


def labels_of(dataset):
    return [(item.path, item.labels, item.split, item.album) for item in dataset.items]


@pytest.fixture
def bucket(monkeypatch):
    """S3 as a dict, by location. An object's ETag is its MD5, and no file is sent twice."""
    objects = {}

    def upload(content, location):
        assert isinstance(content, bytes) or location not in objects
        objects[location] = content if isinstance(content, bytes) else content.read_bytes()

    def etag(location):
        return hashlib.md5(objects[location]).hexdigest() if location in objects else None

    def below(folder):
        inside = (key for key in sorted(objects) if key.startswith(f"{folder}/"))
        return [(key.removeprefix(f"{folder}/"), etag(key)) for key in inside]

    for function in (upload, etag, below):
        monkeypatch.setattr(s3, function.__name__, function)
    monkeypatch.setattr(s3, "read", lambda location, **_: objects[location])
    return objects


@pytest.mark.parametrize("seed", range(10))
def test_folders_a_table_and_a_listing_give_the_same_dataset_for_both_tasks(seed, tmp_path):
    rng = np.random.default_rng(seed)
    splits = rng.choice(["train", "val", "test"], 40, p=[0.6, 0.2, 0.2]).tolist()
    events = rng.choice(["fête", "007", "ice rink", "ice_rink", "background"], 40).tolist()
    rows = sorted(
        (f"{split}/{event}/{number}.jpg", event, split)
        for number, (event, split) in enumerate(zip(events, splits, strict=True))
    )
    folder = written(tmp_path / "data", {path: str(rng.integers(100)) for path, _, _ in rows})
    lines = (",".join(row) for row in [("path", "label", "split"), *rows])
    (table := folder / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
    items = [Item(p, {e: POSITIVE}, s, location=str(folder / p)) for p, e, s in rows]
    Dataset(items=items).save(listing := tmp_path / f"labels{uploads.SUFFIX}")

    assert len(photos_at(table)) == 40
    for read in (photos_at, exemplars_at, lambda data: exemplars_at(data, needs_files=False)):
        assert read(folder) == read(table) == read(listing)


def test_widers_lists_serve_detection_too(tmp_path):
    files = {"a.jpg": "a", "b.jpg": "b", "c.jpg": "c"}
    written(tmp_path, files | {"train.lst": "a.jpg 0\nb.jpg 1", "test.lst": "c.jpg 1"})
    train, test = exemplars_at(tmp_path).values()
    assert labels_of(train) + labels_of(test) == labels_of(photos_at(tmp_path))


def test_an_upload_sends_each_content_once_and_reads_back_for_both_tasks(bucket, tmp_path):
    contents = {"a/0.jpg": "x", "a/rome/copy.jpg": "x", "b/0.jpg": "y", "b/gone.jpg": "z"}
    dataset = photos_at(written(tmp_path, contents))
    (tmp_path / "b/gone.jpg").unlink()
    location = uploads.upload_dataset(dataset, "events", TARGET)
    assert location.endswith("/events.os2e")
    assert uploads.upload_dataset(dataset, "events", TARGET) == location
    assert len(bucket) == 3

    back = photos_at(location)
    assert labels_of(back) == labels_of(dataset)[:3]
    assert [(r.path, r.reason) for r in back.rejected] == [("b/gone.jpg", "cannot be read")]
    for item in back.items:
        assert bucket[item.location].decode() == contents[item.path]
        assert (item.etag, item.digest) == (s3.etag(item.location), "")
    assert exemplars_at(location)["train"].roles(["a", "b"]).tolist() == [[2, 0], [0, 2]]


def test_items_in_s3_or_without_a_file_stay_where_they_are(bucket):
    bucket["s3://other/a.jpg"] = b"a"
    items = [Item("a", {"x": POSITIVE}, location="s3://other/a.jpg"), Item("b", {})]
    location = uploads.upload_dataset(Dataset(items=items), "ids", TARGET)
    assert len(bucket) == 2
    assert exemplars_at(location, needs_files=False)["train"].digests() == ["a", "b"]
    back = photos_at(location)
    assert back.items == [replace(items[0], etag=s3.etag("s3://other/a.jpg"))]
    assert [each.path for each in back.rejected] == ["b"]


def test_a_file_that_changes_is_not_stored_under_its_old_digest(bucket, tmp_path, monkeypatch):
    dataset = photos_at(written(tmp_path, {"a/0.jpg": "old"}))
    monkeypatch.setattr(s3, "below", lambda _: written(tmp_path, {"a/0.jpg": "new"}) and [])
    with pytest.raises(UserError, match="changed while it was being read"):
        uploads.upload_dataset(dataset, "events", TARGET)
    assert not bucket


def test_listings_of_format_1_still_read(bucket):
    bucket["s3://b/photos/1"] = bucket["s3://b/clips/1"] = b"1"
    bucket["s3://b/clips/2"] = b"2"
    bucket["s3://b/sets/old.os2e"] = b"""{"format_version": 1, "store": "s3://b/photos",
        "photos": [{"location": "s3://b/photos/1", "path": "a/x/0.jpg", "event": "a",
                    "split": null, "album": "a/x", "group": null, "etag": null}],
        "rejected": [{"path": "0.jpg", "reason": "not inside a class folder"}]}"""
    bucket["s3://b/sets/old.os2e-items"] = b"""{"format_version": 1, "rejected": [], "items": [
        {"path": "1.mp4", "roles": {"a": 2, "b": 1}, "part": "train", "group": "a/x",
         "location": "s3://b/clips/1", "etag": null, "digest": "1"},
        {"path": "2.mp4", "roles": {}, "part": "train", "group": null,
         "location": "s3://b/clips/2", "etag": null, "digest": "2"}]}"""

    photos = photos_at("s3://b/sets/old.os2e")
    assert labels_of(photos) == [("a/x/0.jpg", {"a": POSITIVE}, None, "a/x")]
    assert (photos.items[0].etag, len(photos.rejected)) == (s3.etag("s3://b/photos/1"), 1)
    first, second = exemplars_at("s3://b/sets/old.os2e-items")["train"].items
    assert (first.labels, first.group) == ({"a": POSITIVE, "b": RELATED}, "a/x")
    assert (second.labels, second.digest) == ({}, s3.etag("s3://b/clips/2"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"format_version": 3, "rows": []}), "format 3 is newer .* upgrade os2e"),
        *((text, "submit the data again") for text in ("", "[]", "{}", '{"format_version": 2}')),
    ],
)
def test_a_newer_or_damaged_listing_is_refused(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        photos_at(written(tmp_path, {"a.os2e": text}) / "a.os2e")


def test_a_location_that_is_not_utf8_survives_saving(tmp_path):
    dataset = Dataset(items=[Item("caf\\xe9.jpg", location=os.fsdecode(b"/photos/caf\xe9.jpg"))])
    dataset.save(tmp_path / "dataset.json")
    assert Dataset.load(tmp_path / "dataset.json") == dataset
