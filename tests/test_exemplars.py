"""Labels and features as users hand them to `os2e detect`, and NIST's files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from os2e.data.collection import POSITIVE, RELATED, UNSURE, file_names
from os2e.data.exemplars import Lister
from os2e.data.ids import matches
from os2e.data.vectors import read_vectors
from os2e.errors import UserError
from os2e.evaluation.detection import nist
from os2e.evaluation.detection.metrics import cheapest_threshold, measures

NIST = Path(__file__).parents[2] / "shared" / "data" / "nist-scoring"


def touched(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    return str(folder)


def test_folders_give_positives_near_misses_background_and_groups(tmp_path):
    kept = {
        "Background/b.avi": ({}, None),
        "parade/Related/n.mp4": ({"parade": RELATED}, None),
        "parade/a.mp4": ({"parade": POSITIVE}, None),
        "parade/photo.jpg": ({"parade": POSITIVE}, None),
        "parade/rome/c.MOV": ({"parade": POSITIVE}, "parade/rome"),
    }
    data = touched(tmp_path, *kept, "parade/a.jpg", "parade/a.en.srt", "stray.mp4")
    found = Lister(None, needs_files=True).labelled(data)
    assert {item.path: (item.roles, item.group) for item in found.items} == kept
    assert [each.path for each in found.rejected] == ["stray.mp4"]


def test_an_archives_folders_are_labels_only_if_they_name_an_event(tmp_path):
    lister, data = (
        Lister(None, needs_files=True),
        touched(tmp_path, "2026/a.mp4", "b.mp4", "x/c.mp4"),
    )
    assert [item.roles for item in lister.to_rank(data, ["parade"]).items] == [None] * 3
    assert lister.to_rank(data, ["x"]).roles(["x"]).ravel().tolist() == [0, UNSURE, POSITIVE]


def test_nists_judgements_find_their_clips(tmp_path):
    touched(tmp_path, *(f"video/HVC00{number}.mp4" for number in range(1, 5)))
    (tmp_path / "j.csv").write_text(
        '"ClipID","EventID","INSTANCE_TYPE"\n"1","E1","positive"\n"1","E2","near_miss"\n'
        '"002","E1","related"\n"3","E2","not_sure"\n"4","NULL","NULL"\n"5","E2","positive"\n'
    )
    found = Lister(None, needs_files=True).labelled(str(tmp_path / "j.csv"))
    assert found.roles(["E1", "E2"]).tolist() == [[2, 1], [1, 0], [0, UNSURE], [0, 0]]
    assert found.items[1].location == str(tmp_path / "video" / "HVC002.mp4")
    assert [each.path for each in found.rejected] == ["5"]


def test_a_misspelt_relevance_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("id;event;relevance\na;x;positive\nb;x;relatd\n")
    with pytest.raises(UserError, match='row 3: "relatd" is not'):
        Lister(None, needs_files=False).labelled(str(tmp_path / "t.csv"))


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


def test_the_measures_on_a_case_worked_on_paper():
    scores, positive = -np.arange(27.0), np.isin(np.arange(27), [0, 2])
    # One miss of two at Pfa 1/25, where the curve is vertical and meets 12.5 × Pfa.
    assert measures(scores, positive, -2) == pytest.approx((5 / 6, 0.5 + 0.4995, 0.4995, 0.5))
    assert cheapest_threshold(1 / 13.4875) == pytest.approx(0.5)


def test_scores_may_have_a_decimal_comma_and_none_may_be_missing(tmp_path):
    texts = {
        "ref": "TrialID,Targ\na,y\nb,n\n",
        "index": "TrialID,Event\na,E\nb,E\n",
        "detections": "TrialID;Score\na;0,875\nb;0,25\n",
        "thresholds": "EventID,DetectionThreshold\nE,0.5\n",
    }
    files = {name: str(tmp_path / f"{name}.csv") for name in texts}
    for name, text in texts.items():
        Path(files[name]).write_text(text)
    assert nist.score(**files) == {"E": (1, 0, 0, 0)}
    Path(files["detections"]).write_text("TrialID,Score\na,1\n")
    with pytest.raises(UserError, match='has no row for "b"'):
        nist.score(**files)


@pytest.mark.skipif(not NIST.is_dir(), reason="needs NIST's worked example in ../shared/data")
def test_nists_twelve_values():
    files = {"index": "sys.index", "detections": "sys.detect", "thresholds": "sys.thresh"}
    found = nist.score(**{k: str(NIST / f"{v}.csv") for k, v in (files | {"ref": "ref"}).items()})
    assert {
        e: (round(m.ndc, 4), round(m.min_ndc, 4), round(m.ap, 3)) for e, m in found.items()
    } == {
        "Blue": (10.8187, 0.9512, 0.525),
        "Green": (10.8934, 0.8679, 0.673),
        "Purple": (11.9584, 1.2548, 0.320),
        "Red": (10.9780, 0.9020, 0.624),
    }


def test_an_event_is_spelt_one_way_in_training_and_in_what_is_ranked(tmp_path):
    data = touched(
        tmp_path / "a", "Parade/0.mts", "Parade/1.wmv", "parade/2.flv", "BACKGROUND/0.mpg"
    )
    touched(tmp_path / "a", "notes/0.pdf")
    lister = Lister(None, needs_files=True)
    found = lister.labelled(data)
    assert (found.events, len(found.items)) == (["Parade"], 4)
    assert [each.path for each in found.rejected] == ["notes/"]
    ranked = lister.to_rank(touched(tmp_path / "b", "PARADE/0.mp4"), found.events)
    assert ranked.items[0].roles == {"Parade": POSITIVE}
    assert len(lister.notes) == 2


def test_splits_and_lists_of_events_are_not_events(tmp_path):
    lister, flat = Lister(None, needs_files=False), touched(tmp_path, "train/0.mp4", "test/0.mp4")
    with pytest.raises(UserError, match="splits, not events"):
        lister.labelled(flat)
    assert len(lister.to_rank(flat, ["parade"]).items) == 2
    (tmp_path / "labels.csv").write_text('id,label\n1,"parade,fair"')
    with pytest.raises(UserError, match=r"row 2: .* give each of an item's events a row"):
        lister.labelled(str(tmp_path / "labels.csv"))
