import os
import unicodedata

import pandas as pd
import pytest

from os2e.data.datasets import check_events, list_photos
from os2e.data.settings import PhotoSettings
from os2e.errors import UserError

from samples import encoded, numbered, picture, write_photos

ROWS = [("img/a 1.jpg", "NA", "train"), ("img/b.jpg", "007", "train"), ("img/é.jpg", "007", "test")]


def listed(data):
    return [(p.path, p.event, p.split) for p in list_photos(str(data), PhotoSettings()).photos]


def test_clutter_is_neither_a_photo_nor_a_class(tmp_path):
    clutter = [".hidden/x.jpg", "__MACOSX/a/x.jpg", "a/@eaDir/x.jpg", "a/._0.jpg", "a/Thumbs.db"]
    write_photos(tmp_path, [*numbered("ab", 1), "b/photo.TXT", "b/no suffix", *clutter, "a/0.CR2"])
    for sidecar in ("a/0.xmp", "a/0.jpg.json", "notes/README.txt", "a/0.MOV"):
        (tmp_path / sidecar).parent.mkdir(exist_ok=True)
        (tmp_path / sidecar).write_text("BMW at the parade")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    listing = list_photos(str(tmp_path), PhotoSettings())
    assert [p.path for p in listing.photos] == ["a/0.jpg", "b/0.jpg", "b/no suffix", "b/photo.TXT"]
    assert listing.rejected == []


def test_splits_and_classes_match_however_they_are_spelt(tmp_path):
    decomposed = unicodedata.normalize("NFD", "fête")
    write_photos(
        tmp_path, ["Train/fête/x/0.jpg", "Train/b/0.jpg", f"VALIDATION/{decomposed}/0.jpg"]
    )
    photos = list_photos(str(tmp_path), PhotoSettings()).photos
    assert [(p.event, p.split, p.album) for p in photos] == [
        ("b", "train", None),
        ("fête", "train", "fête/x"),
        ("fête", "val", None),
    ]


def test_an_event_may_be_called_training(tmp_path):
    write_photos(tmp_path, numbered(["training/day 1", "match/day 1", "party/day 1"], 1))
    assert {event for _, event, _ in listed(tmp_path)} == {"training", "match", "party"}


def test_a_stray_photo_is_reported(tmp_path):
    write_photos(tmp_path, [*numbered(["train/a", "train/b"], 5), "train/x.jpg", "extra/a/x.jpg"])
    rejected = list_photos(str(tmp_path), PhotoSettings()).rejected
    assert [(photo.path, photo.reason) for photo in rejected] == [
        ("extra/a/x.jpg", "not under train, val or test"),
        ("train/x.jpg", "not inside a class folder"),
    ]


def test_a_name_that_is_not_utf8_stays_printable(tmp_path):
    write_photos(tmp_path, numbered("ab", 1))
    try:
        (tmp_path / "a" / os.fsdecode(b"caf\xe9.jpg")).write_bytes(encoded(picture(9)))
    except OSError:
        pytest.skip("this file system allows only UTF-8 names")
    assert ("a/caf\\xe9.jpg", "a", None) in listed(tmp_path)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["a/0.jpg"], 'only the class "a"'),
        (["train/parade/0.jpg", "train/b/0.jpg", "test/Parade/0.jpg"], 'did you mean "parade"'),
        (["0.jpg"], "found no labelled photos"),
    ],
)
def test_data_that_cannot_be_trained_on_is_refused(paths, message, tmp_path):
    with pytest.raises(UserError, match=message):
        photos = list_photos(str(write_photos(tmp_path, paths)), PhotoSettings()).photos
        check_events(photos, photos)


@pytest.fixture
def folder(tmp_path):
    return write_photos(tmp_path, [path for path, _, _ in ROWS])


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\nimg/a 1.jpg,NA,train\nimg/b.jpg,007,train\nimg/é.jpg,007,test",
        "\ufeffPath;LABEL;Split\r\nimg\\a 1.jpg;NA;Train\r\n;;\r\n"
        "img\\b.jpg;007;train\r\n.\\img\\é.jpg;007;test",
        'Our photos, 2026\n\nsplit\t label \tfile name\tnote\ntrain\tNA\t"img/a 1.jpg"\ta, b\n'
        "train\t007\timg/b.jpg\ntrain\t007\timg/b.jpg\ntest\t007\timg/é.jpg\t\t\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(folder, text):
    (folder / "labels.csv").write_bytes(text.encode())
    assert listed(folder / "labels.csv") == ROWS


def test_workbooks_and_parquet(folder):
    table = pd.DataFrame(ROWS, columns=["path", "label", "split"])
    table.to_parquet(folder / "labels.parquet")
    with pd.ExcelWriter(folder / "labels.xlsx") as workbook:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(workbook, sheet_name="about")
        table.to_excel(workbook, sheet_name="labels", startrow=2)
    assert listed(folder / "labels.parquet") == listed(folder / "labels.xlsx") == ROWS


def test_widers_lists(folder):
    (folder / "train.lst").write_text("img/a 1.jpg 0\r\nimg/b.jpg 12\r\n\r\n")
    (folder / "test.lst").write_text("img/é.jpg\t12")
    expected = [
        ("img/a 1.jpg", "0", "train"),
        ("img/b.jpg", "12", "train"),
        ("img/é.jpg", "12", "test"),
    ]
    assert listed(folder) == listed(folder / "train.lst") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2", "no header row"),
        (b"path,label\nb.jpg,x", r'row 2: "b.jpg" not found.*relative to the table'),
        (b"path,label,split\nimg/b.jpg,x,tset", 'row 2: the split "tset"'),
        (b"path,label\nimg/b.jpg,rock, paper", "row 2: more cells"),
        (b'path,label\nimg/b.jpg,"x\nimg/a 1.jpg,y', "row 2: .*quote left open"),
        (b"path,label,Label\nimg/b.jpg,x,y", "two columns"),
        (b"path,label\nimg/b.jpg,f\xeate", "line 2: not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(folder, content, message):
    (folder / "labels.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        listed(folder / "labels.csv")


def test_rows_without_a_file_or_a_label_are_reported(folder):
    (folder / "labels.csv").write_text("path,label\nimg/b.jpg,x\ngone.jpg,x\nimg/é.jpg,")
    listing = list_photos(str(folder / "labels.csv"), PhotoSettings(max_unreadable=0.9))
    assert [photo.reason.partition(" (")[0] for photo in listing.rejected] == [
        "not found",
        "no label",
    ]
    with pytest.raises(UserError, match="2 of 3 photos are unusable"):
        listed(folder / "labels.csv")
