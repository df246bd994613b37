import os
import unicodedata
from pathlib import Path

import pandas as pd
import pytest

from os2e.data import audit
from os2e.data.recognition import check_classes, read_photos, readable_photos
from os2e.data.settings import PhotoSettings, SplitSettings
from os2e.errors import UserError

from samples import encoded, numbered, picture, shared, write_photos

ROWS = [("img/a 1.jpg", "NA", "train"), ("img/b.jpg", "007", "train"), ("img/é.jpg", "007", "test")]


def listed(data):
    return [(p.path, p.event, p.split) for p in read_photos(str(data), PhotoSettings()).items]


def test_clutter_is_neither_a_photo_nor_a_class(tmp_path):
    clutter = [".hidden/x.jpg", "__MACOSX/a/x.jpg", "a/@eaDir/x.jpg", "a/._0.jpg", "a/Thumbs.db"]
    write_photos(tmp_path, [*numbered("ab", 1), "b/photo.TXT", "b/no suffix", *clutter, "a/0.CR2"])
    for sidecar in ("a/0.xmp", "a/0.jpg.json", "notes/README.txt", "a/0.MOV"):
        (tmp_path / sidecar).parent.mkdir(exist_ok=True)
        (tmp_path / sidecar).write_text("BMW at the parade")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    listing = read_photos(str(tmp_path), PhotoSettings())
    assert [p.path for p in listing.items] == ["a/0.jpg", "b/0.jpg", "b/no suffix", "b/photo.TXT"]
    assert listing.rejected == []


def test_splits_and_classes_match_however_they_are_spelt(tmp_path):
    decomposed = unicodedata.normalize("NFD", "fête")
    write_photos(
        tmp_path, ["Train/fête/x/0.jpg", "Train/b/0.jpg", f"VALIDATION/{decomposed}/0.jpg"]
    )
    photos = read_photos(str(tmp_path), PhotoSettings()).items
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
    rejected = read_photos(str(tmp_path), PhotoSettings()).rejected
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
        (["train/parade/0.jpg", "train/b/0.jpg", "test/parades/0.jpg"], 'did you mean "parade"'),
        (["train/parade/0.jpg", "train/b/0.jpg", "test/xyz/0.jpg"], "add some, or remove the"),
        (["0.jpg"], "found no labelled photos"),
    ],
)
def test_data_that_cannot_be_trained_on_is_refused(paths, message, tmp_path):
    with pytest.raises(UserError, match=message):
        check_classes(read_photos(str(write_photos(tmp_path, paths)), PhotoSettings()))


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
        ("path,label\nimg/b.jpg,花火・結婚式".encode("cp932"), "not UTF-8, UTF-16 or Windows-1252"),
        (b"path,label\n" + b"x" * 5000 + b",a", "not found"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(folder, content, message):
    (folder / "labels.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        listed(folder / "labels.csv")


def test_rows_without_a_file_or_a_label_are_reported(folder):
    (folder / "labels.csv").write_text("path,label\nimg/b.jpg,x\ngone.jpg,x\nimg/é.jpg,")
    listing = read_photos(str(folder / "labels.csv"), PhotoSettings(max_unreadable=0.9))
    assert [photo.reason.partition(" (")[0] for photo in listing.rejected] == [
        "not found",
        "no label",
    ]
    with pytest.raises(UserError, match="2 of 3 photos are unusable"):
        listed(folder / "labels.csv")


def table_of(folder, labels, splits=None):
    paths = numbered(["img"], len(labels))
    table = pd.DataFrame({"path": paths, "label": labels, "split": splits or "train"})
    table.to_csv(write_photos(folder, paths) / "labels.csv", index=False)
    return folder / "labels.csv"


@pytest.mark.parametrize(
    ("spellings", "usual"),
    [
        (["party", "Party", "party", "PARTY"], "party"),
        (["1.0", "1.0", "1", "1,0"], "1"),
        (["new year", "new\u00a0year", "new  year\u200b", "new_year", "New-Year"], "new year"),
        (["St John's", "St John's", "St John’s"], "St John's"),
        (["tv", "tv", "ｔｖ"], "tv"),
    ],
)
def test_labels_that_differ_only_in_spelling_are_one_event(spellings, usual, tmp_path):
    listing = read_photos(str(table_of(tmp_path, [*spellings, "other"])), PhotoSettings())
    assert [photo.event for photo in listing.items] == [usual] * len(spellings) + ["other"]
    assert f'as "{usual}"' in listing.notes[0]


def test_labels_that_differ_in_more_stay_apart_and_no_test_photo_renames_an_event(tmp_path):
    distinct = ["7", "007", "1.1", "1.10", "-1", "1", "1-2", "1 2x", "C", "C-", "rose", "rosé"]
    assert [event for _, event, _ in sorted(listed(table_of(tmp_path, distinct)))] == [
        distinct[int(number)] for number in sorted(map(str, range(len(distinct))))
    ]
    table = table_of(tmp_path, ["gala", "Gala", "Gala"], ["train", "test", "test"])
    assert {event for _, event, _ in listed(table)} == {"gala"}


@pytest.mark.parametrize(
    "cells",
    [
        ["sea,sunset"], ["dunes;dusk"], ["sea|sunset"], ["sea, sunset"], ["['sea', 'sunset']"],
        ['["sea"]'], ["1,2", "1", "2"], ["sea sunset", "sunset trees"],
    ],
)  # fmt: skip
def test_a_cell_with_several_labels_is_refused(cells, tmp_path):
    with pytest.raises(UserError, match=r"row 5: .* is a list of labels"):
        listed(table_of(tmp_path, ["sea", "sunset", "trees", *cells]))


def test_a_name_may_have_a_comma_or_be_made_of_other_names(tmp_path):
    names = ["Rome, Italy", "Milan, Italy", "10,000 m", "beach", "party", "beach party"]
    assert [event for _, event, _ in listed(table_of(tmp_path, names))] == names
    assert len({event for _, event, _ in listed(table_of(tmp_path, [*names, "ROME, ITALY"]))}) == 6


@pytest.mark.parametrize(
    "folders",
    [
        ["train", "test"],
        ["train", "valid", "test"],
        ["Train", "val", "unlabelled"],
        ["train2017", "val2017"],
        ["seg_train/a", "seg_train/b", "seg_test/a"],
        ["train/a", "test", "test"],
    ],
)
def test_splits_are_never_taken_for_events(folders, tmp_path):
    write_photos(tmp_path, [f"{folder}/{place}.jpg" for place, folder in enumerate(folders)])
    (tmp_path / folders[0] / "metadata.csv").write_text("file_name,label\n0.jpg,parade")
    with pytest.raises(UserError, match="are splits, not events"):
        listed(tmp_path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_table_as_excel_saves_it_on_windows(encoding, folder):
    text = "path\tlabel\r\nimg/é.jpg\tfête – 5 €\r\nimg/b.jpg\tGröße\r\n"
    (folder / "labels.txt").write_bytes(text.encode(encoding))
    expected = [("img/b.jpg", "Größe", None), ("img/é.jpg", "fête – 5 €", None)]
    assert listed(folder / "labels.txt") == expected


def test_a_path_may_be_escaped_as_in_a_url_but_a_file_of_that_very_name_wins(folder):
    write_photos(folder, ["img/100%25.jpg", "img/100%.jpg"])
    paths = ["img/100%25.jpg", "img/a%201.jpg", (folder / "img/é.jpg").as_uri()]
    (folder / "labels.csv").write_text("path,label\n" + "".join(f"{path},x\n" for path in paths))
    photos = read_photos(str(folder / "labels.csv"), PhotoSettings()).items
    assert {Path(p.location).name for p in photos} == {"100%25.jpg", "a 1.jpg", "é.jpg"}


def test_parquet_with_embedded_photos_is_refused_unless_it_names_their_files_too(folder):
    jpeg = encoded(picture(0))
    for cell in (jpeg, {"bytes": jpeg, "path": "b.jpg"}):
        table = pd.DataFrame({"image": [cell], "label": ["x"]})
        table.to_parquet(folder / "labels.parquet")
        with pytest.raises(UserError, match="holds the photos themselves"):
            listed(folder / "labels.parquet")
        table.assign(path="img/b.jpg").to_parquet(folder / "labels.parquet")
        assert listed(folder / "labels.parquet") == [("img/b.jpg", "x", None)]


def test_takeouts_clips_and_a_raw_files_companions_are_ignored(tmp_path):
    photos = ["a/PXL_1.MP.jpg", "b/0.jpg", "b/0.jpg.webp", "b/1.NEF"]
    write_photos(tmp_path, photos)
    for companion in ("a/PXL_1.MP", "b/0.mts", "b/1.WAV"):
        (tmp_path / companion).write_bytes(b"\0\0\0\x18ftypisom")
    assert [path for path, _, _ in listed(tmp_path)] == photos


@pytest.mark.parametrize("level", ["", "train/"])
def test_a_folder_of_other_files_is_named_and_left_out(level, tmp_path):
    write_photos(tmp_path, numbered([f"{level}a", f"{level}b"], 5))
    for stray in (f"{level}invoices", "scripts/old"):
        (tmp_path / stray).mkdir(parents=True)
        for number in range(20):
            (tmp_path / stray / f"{number}.pdf").write_bytes(b"%PDF-1.4")
    found = audit.inspect(str(tmp_path), PhotoSettings(), SplitSettings())
    assert (found.classes, found.problem) == (["a", "b"], None)
    assert {each.path for each in found.rejected} == {f"{level}invoices/", "scripts/"}


def test_inspect_reads_each_photo_once_even_when_a_run_would_stop(tmp_path, monkeypatch):
    write_photos(tmp_path, [*numbered("ab", 5), "c/0.jpg"])
    (tmp_path / "c/0.jpg").write_bytes(b"")
    calls, decode = [], audit.decode
    monkeypatch.setattr(audit, "decode", lambda *given: calls.append(1) or decode(*given))
    found = audit.inspect(str(tmp_path), PhotoSettings(), SplitSettings())
    assert len(calls) == 11
    assert found.counts["train"] == {"a": 5, "b": 5}
    assert '"c" has no readable training photos (c/0.jpg: empty file)' in found.problem


@pytest.mark.parametrize(
    "name",
    [
        "takeout",
        *(f"tables/{t}" for t in ("case.csv", "escaped.csv", "windows-1252.csv", "utf-16.txt")),
    ],
)
def test_awkward_real_datasets_give_their_photos_and_events(name):
    listing = read_photos(str(shared("awkward-files") / name), PhotoSettings())
    assert (len(listing.items), listing.events, listing.rejected) == (12, ["fête", "parade"], [])


def test_recognition_knows_no_near_misses_background_ids_or_relevance(tmp_path):
    write_photos(tmp_path, ["a/related/0.jpg", "background/0.jpg"])
    photos = read_photos(str(tmp_path), PhotoSettings()).items
    assert [(p.event, p.album) for p in photos] == [("a", "a/related"), ("background", None)]
    with pd.ExcelWriter(tmp_path / "labels.xlsx") as workbook:
        pd.DataFrame({"id": [1], "label": ["x"]}).to_excel(workbook, sheet_name="classes")
        row = {"id": [7], "path": ["background/0.jpg"], "label": ["x"], "relevance": [0.5]}
        pd.DataFrame(row).to_excel(workbook, sheet_name="photos")
    assert listed(tmp_path / "labels.xlsx") == [("background/0.jpg", "x", None)]


def test_clips_are_sent_to_detect(tmp_path):
    for event in "ab":
        (tmp_path / event).mkdir()
        (tmp_path / event / "0.mp4").write_text(event)
    with pytest.raises(UserError, match="is a clip, not a photo; for clips, use os2e detect"):
        audit.inspect(str(tmp_path), PhotoSettings(), SplitSettings())


def test_only_a_trained_dataset_needs_a_readable_photo_of_each_class(tmp_path):
    write_photos(tmp_path, [*numbered("ab", 2), "c/0.jpg", "stray.jpg"])
    dataset = read_photos(str(tmp_path), PhotoSettings()).digested()
    errors = {dataset.items[-1].digest: "cut short"}
    kept = readable_photos(dataset, errors, PhotoSettings(), trained=False)
    assert (kept.events, [r.path for r in kept.rejected]) == (["a", "b"], ["stray.jpg", "c/0.jpg"])
    with pytest.raises(UserError, match=r'"c" has no readable training photos \(c/0.jpg: cut'):
        readable_photos(dataset, errors, PhotoSettings(), trained=True)


def test_inspect_leaves_no_home(tmp_path, monkeypatch):
    monkeypatch.setenv("OS2E_HOME", str(tmp_path / "home"))
    data = write_photos(tmp_path / "data", numbered("ab", 5))
    assert audit.inspect(str(data), PhotoSettings(), SplitSettings()).problem is None
    assert not (tmp_path / "home").exists()
