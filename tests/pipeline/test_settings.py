import json
from pathlib import Path

import pytest
import yaml

from os2e.errors import UserError
from os2e.pipeline.presets import all_presets, load_settings
from os2e.settings.layers import flattened


@pytest.mark.parametrize("preset", all_presets())
def test_a_runs_saved_settings_load_again_over_any_preset(preset, tmp_path):
    settings = load_settings(preset)
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings.model_dump(mode="json")))
    assert all(
        load_settings(other, tmp_path / "settings.yaml") == settings for other in all_presets()
    )


def test_the_paper_preset_is_the_papers():
    paper = load_settings("paper")
    assert [(s.concepts, s.alpha, s.beta, s.learning_rate) for s in paper.streams] == [
        (300, 0.125, 0.5, 0.01),
        (150, 0.25, 0.5, 0.01),
    ]
    assert sum(view.grid**2 for view in paper.response_views.all) == 27
    assert sum(view.grid**2 for view in paper.inference.views.all) == 54
    assert paper.inference.exact


def test_best_needs_no_other_network_than_quick():
    quick, best = load_settings("quick"), load_settings("best")
    assert {s.source.model for s in best.streams} == {s.source.model for s in quick.streams}


def test_settings_that_an_earlier_run_stored_take_no_new_key_from_the_preset(tmp_path):
    stored = load_settings("quick").model_dump(mode="json")
    del stored["training"]["trial"]
    for stream in stored["streams"]:
        del stream["ratios"]
    (tmp_path / "settings.yaml").write_text(json.dumps(stored))
    settings = load_settings("quick", tmp_path / "settings.yaml")
    assert not settings.training.trial and [s.ratios for s in settings.streams] == [None, None]


def test_assignments_win_over_a_file_which_wins_over_the_preset(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "seed: 3\nbackground: 007\nstreams: {scenes: {alpha: 0.3, beta: 1e-2}}"
    )
    assignments = ["streams.scenes.alpha=0.4", "regimes=[knowledge]", "descriptions.St. Jo=a: b"]
    settings = load_settings("quick", tmp_path / "s.yaml", assignments)
    scenes = settings.streams[1]
    assert (settings.seed, settings.background, settings.regimes) == (3, "007", ("knowledge",))
    assert (scenes.alpha, scenes.beta, scenes.concepts) == (0.4, 0.01, 150)
    assert settings.descriptions == {"St. Jo": "a: b"}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("training.epoch=3", 'no setting "training.epoch"; did you mean "training.epochs"'),
        ("trainig.epochs=3", 'did you mean "training"'),
        ("epochs=3", 'did you mean "training.epochs"'),
        ("streams.scene.alpha=1", 'no stream "scene"; did you mean "scenes"'),
        ("streams.scenes.source.modle=x", 'did you mean "streams.scenes.source.model"'),
        ("streams.scenes.alpha=-1", "streams.scenes.alpha: .*greater than or equal to 0"),
        ("streams.scenes.alpha=nan", "finite"),
        ("fusion.method=best", "'fitted' or 'equal'"),
        ("regimes=[data]", "needs photos: set streams.objects.auxiliary"),
        ("inference.views.sizes_px=[512]", "photos.short_side_px=512"),
        ("streams=3", "a list of streams"),
        ("regimes=[data", "not valid YAML"),
        ("seed", "expected key=value"),
    ],
)
def test_a_wrong_setting_is_named_with_the_way_out(assignment, message):
    with pytest.raises(UserError, match=message):
        load_settings(assignments=[assignment])


def test_every_setting_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    keys = [key for key, _ in flattened(load_settings().model_dump(mode="json"))]
    missing = [
        key
        for key in keys
        if f"`{key.removeprefix('streams.objects.').removeprefix('streams.scenes.')}`" not in manual
    ]
    assert missing == []


def test_a_list_of_streams_stands_under_a_later_change_to_one_of_them():
    settings = load_settings(assignments=["streams=[{name: scenes}]", "streams.scenes.alpha=1"])
    assert [(stream.name, stream.alpha) for stream in settings.streams] == [("scenes", 1)]
