"""NIST's detection measures, and scoring its files."""

from pathlib import Path

import numpy as np
import pytest

from os2e.errors import UserError
from os2e.evaluation.detection import nist
from os2e.evaluation.detection.metrics import cheapest_threshold, measures

NIST = Path(__file__).parents[3] / "shared" / "data" / "nist-scoring"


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
