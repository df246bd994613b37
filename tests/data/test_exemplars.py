"""Labels and features as users hand them to `os2e detect`."""

import numpy as np
import pandas as pd
import pytest

from os2e.data.dataset import POSITIVE, RELATED, UNSURE
from os2e.data.detection import read_exemplars
from os2e.data.ids import matches
from os2e.data.labels import file_names
from os2e.data.vectors import read_vectors
from os2e.errors import UserError


def touched(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(path)
    return str(folder)


def read(data, test=None, **options):
    defaults = {"background": None, "needs_files": True, "max_unreadable": 0.5}
    return read_exemplars(str(data), test, **defaults | options)


def ranked(archive, event, tmp_path_factory, **options):
    data = touched(tmp_path_factory.mktemp("exemplars"), f"{event}/0.mp4", "background/0.mp4")
    return read(data, archive, **options)["test"]


def test_folders_give_positives_near_misses_background_and_groups(tmp_path):
    kept = {
        "Background/b.avi": ({}, None),
        "parade/Related/n.mp4": ({"parade": RELATED}, None),
        "parade/a.mp4": ({"parade": POSITIVE}, None),
        "parade/photo.jpg": ({"parade": POSITIVE}, None),
        "parade/rome/c.MOV": ({"parade": POSITIVE}, "parade/rome"),
    }
    data = touched(tmp_path, *kept, "parade/a.jpg", "parade/a.en.srt", "stray.mp4")
    found = read(data)["train"]
    assert {item.path: (item.labels, item.album) for item in found.items} == kept
    assert [each.path for each in found.rejected] == ["stray.mp4"]


def test_an_archives_folders_are_labels_only_if_they_name_an_event(tmp_path, tmp_path_factory):
    data = touched(tmp_path, "2026/a.mp4", "b.mp4", "x/c.mp4", "train.lst")
    assert [item.labels for item in ranked(data, "parade", tmp_path_factory).items] == [None] * 3
    roles = ranked(data, "x", tmp_path_factory).roles(["x"])
    assert roles.ravel().tolist() == [0, UNSURE, POSITIVE]


def test_nists_judgements_find_their_clips(tmp_path):
    touched(tmp_path, *(f"video/HVC00{number}.mp4" for number in range(1, 5)))
    (tmp_path / "j.csv").write_text(
        '"ClipID","EventID","INSTANCE_TYPE"\n"1","E1","positive"\n"1","E2","near_miss"\n'
        '"002","E1","related"\n"3","E2","not_sure"\n"4","NULL","NULL"\n"5","E2","positive"\n'
    )
    found = read(tmp_path / "j.csv")["train"]
    assert found.roles(["E1", "E2"]).tolist() == [[2, 1], [1, 0], [0, UNSURE], [0, 0]]
    assert found.items[1].location == str(tmp_path / "video" / "HVC002.mp4")
    assert [each.path for each in found.rejected] == ["5"]


def test_a_misspelt_relevance_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("id;event;relevance\na;x;positive\nb;x;relatd\n")
    with pytest.raises(UserError, match='row 3: "relatd" is not'):
        read(tmp_path / "t.csv", needs_files=False)


def test_ids_match_loosely_only_where_there_is_no_doubt():
    assert matches(["a/7.mp4", "1.5", "x", "08"], ["7.0", "1", "a/x", "b/x", "8", "08"]) == [
        0, None, None, 5
    ]  # fmt: skip
    assert matches(["train/a/1.mp4", "a/2.mp4"], ["test/a/1.mp4", "/data/a/2"]) == [None, 1]
    with pytest.raises(UserError, match=r'could be "a/1\.mp4" or "b/1\.mp4"'):
        matches(["a/1.mp4", "b/1.mp4"], ["1"])


def test_names_become_distinct_file_names():
    names = ["../a b", "A/b", "a-b-3", "=", "python3", "花火"]
    assert file_names(names) == ["a-b", "A-b-2", "a-b-3", "unnamed", "python-3", "花火"]


def test_features_read_alike_from_npz_and_each_shape_of_parquet(tmp_path):
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.savez(tmp_path / "a.npz", ids=[7, 8, 9], features=values)
    wide = pd.DataFrame(values, columns=["f0", "f1"]).assign(ID=["7", "8", "9"], note="x", label=1)
    wide.to_parquet(tmp_path / "b.parquet")
    wide.set_index("ID").to_parquet(tmp_path / "c.parquet")
    lists = pd.DataFrame({"id": [7.0, 8.0, 9.0], "features": values.tolist(), "length": 3})
    lists.to_parquet(tmp_path / "d.parquet")
    for file in tmp_path.iterdir():
        ids, found = read_vectors(str(file))
        assert (ids, found.tolist()) == (["7", "8", "9"], values.tolist())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": ["a", "a"], "features": np.eye(2)}, '"a" occurs twice'),
        ({"ids": ["a", "b"], "features": [[1], [np.nan]]}, '"b" holds NaN'),
        ({"ids": ["a"], "features": np.eye(2)}, "a row for each of 1 ids"),
        ({"ids": np.array(["a"], dtype=object), "features": [[1]]}, "dtype=str"),
        ({"x": [1]}, 'expected the arrays "ids" and "features"'),
    ],
)
def test_bad_features_are_named(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read_vectors(str(tmp_path / "a.npz"))


def test_an_event_is_spelt_one_way_in_training_and_in_what_is_ranked(tmp_path):
    data = touched(
        tmp_path / "a", "Parade/0.mts", "Parade/1.wmv", "parade/2.flv", "BACKGROUND/0.mpg"
    )
    touched(tmp_path / "a", "notes/0.pdf")
    found, test = read(data, touched(tmp_path / "b", "PARADE/0.mp4")).values()
    assert (found.events, len(found)) == (["Parade"], 4)
    assert [each.path for each in found.rejected] == ["notes/"]
    assert test.items[0].labels == {"Parade": POSITIVE}
    assert len(found.notes) == 2


def test_splits_and_lists_of_events_are_not_events(tmp_path, tmp_path_factory):
    flat = touched(tmp_path, "train/0.mp4", "test/0.mp4")
    with pytest.raises(UserError, match="splits, not events"):
        read(flat, needs_files=False)
    assert len(ranked(flat, "parade", tmp_path_factory, needs_files=False)) == 2
    (tmp_path / "labels.csv").write_text('id,label\n1,"parade,fair"')
    with pytest.raises(UserError, match=r"row 2: .* give each of an item's events a row"):
        read(tmp_path / "labels.csv", needs_files=False)


def test_copies_are_one_training_item_with_all_their_labels(tmp_path):
    touched(tmp_path, "a/0.mp4", "b/0.mp4", "b/related/copy.mp4")
    (tmp_path / "b/related/copy.mp4").write_text("a/0.mp4")
    touched(tmp_path, "other/0.mp4")
    train = read(tmp_path, background="Other")["train"]
    assert [item.labels for item in train.items] == [
        {"a": POSITIVE, "b": RELATED},
        {"b": POSITIVE},
        {},
    ]


def test_only_test_items_may_be_unlabelled_and_a_given_train_stands(tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "id,label,split\n1,a,val\n1,,\n2,NULL,\n3,,train\n4,,test"
    )
    train, test = read(table, needs_files=False).values()
    assert [(i.digest, i.split, i.location) for i in train.items] == [
        ("1", "train", None),
        ("2", "train", None),
    ]
    assert [(r.path, r.reason) for r in train.rejected] == [("3", f"no label ({table}, row 5)")]
    assert [(item.path, item.labels) for item in test.items] == [("4", None)]

    (tmp_path / "ids.csv").write_text("id\n8\n9")
    again = read("gone", str(tmp_path / "ids.csv"), needs_files=False, train=train)
    assert (again["train"], again["test"].digests()) == (train, ["8", "9"])


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["a/0.mp4"], 'no negatives to learn from.*named "background"'),
        (["background/0.mp4", "a/related/0.mp4"], "no positive exemplar of any event"),
        (["0.mp4"], "found nothing labelled"),
        (["0.mp4", "1.mp4", "a/0.mp4"], "2 of 3 items are unusable.*max_unreadable=0.67"),
        (["0.mp4", "labels.csv"], "to use a table, name it"),
    ],
)
def test_exemplars_that_cannot_be_trained_on_are_refused(paths, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(touched(tmp_path, *paths))
