import csv
import io
import json
import subprocess
import sys

import pytest
import requests

from os2e.pipeline.photos import PHOTOS

from conftest import EVENTS
from runs import OS2E, command, contents
from servers import Server, free_port


def imported(*arguments):
    command_line = [sys.executable, "-X", "importtime", OS2E, *map(str, arguments)]
    done = subprocess.run(command_line, capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    assert not imported("--help")[1] & {"torch", "mlflow", "kfp", "numpy", "pydantic"}


def test_a_reused_run_goes_through_kfp_without_importing_torch(trained, photos, config):
    printed, modules = imported("run", photos, "--config", config, "--json", "--register", "again")
    result = json.loads(printed)
    assert all(stage["reused"] for stage in result["stages"])
    assert result["metrics"] == trained.summary.metrics
    assert result["registered_model"] == "models:/again/1"
    assert "kfp" in modules
    assert "torch" not in modules


def test_a_newcomers_first_run_on_the_smoke_presets_pretrained_network(tmp_path):
    # KFP's local runner rewrites "python3" and "{{$}}" in arguments.
    folder, home = tmp_path / "python3 {{$}} 50%", {"OS2E_HOME": tmp_path / "python3 100% home"}
    command("draw", folder)
    before = contents(folder)
    done = command(
        "run", folder, "--preset", "smoke", "--set", "descriptions.parade=python3 {{$}}", **home
    )
    assert [line.split()[0] for line in done.stderr.splitlines() if "done in" in line] == [
        "plan",
        *(stage for stage in PHOTOS.stage_names if stage != "names"),  # it has no text tower
    ]
    assert "data regime is left out" in done.stderr
    assert len(done.stderr.splitlines()) < 20
    assert "shipped model" in done.stdout
    assert contents(folder) == before

    (run,) = json.loads(command("runs", "--json", **home).stdout)
    assert f"os2e predict {run['run_id'][:8]}" in done.stdout
    assert run["metrics"]["mean_accuracy"] > 0.9
    assert run["params"]["descriptions"] == '{"parade": "python3 {{$}}"}'
    assert "photo" in command("predict", "latest", folder / "parade", "--explain", **home).stdout
    report = command("report", "-o", tmp_path / "report.html", **home).stdout.strip()
    assert report == str(tmp_path / "report.html")


def test_inspect_lists_classes_counts_and_rejected_files(own_photos):
    (own_photos / "test" / "007" / "\x1b[2Jbad.jpg").write_text("no")
    found = json.loads(command("inspect", own_photos, "--json").stdout)
    assert found["classes"] == sorted(EVENTS.values())
    assert [counts["007"] for counts in found["counts"].values()] == [13, 3, 4]
    assert [photo["path"] for photo in found["rejected"]] == ["test/007/\x1b[2Jbad.jpg"]
    printed = command("inspect", own_photos).stdout
    assert "花火 [red]" in printed
    assert "\x1b" not in printed


def test_predictions_as_csv_are_safe_in_a_spreadsheet(trained, photos):
    folder = photos / "train" / EVENTS["birthday party"]
    printed = command(
        "predict", trained.bundle, folder, "gone.jpg", "--csv", "--always-answer"
    ).stdout
    *rows, missing = csv.DictReader(io.StringIO(printed))
    assert len(rows) == 16
    assert f"'{EVENTS['birthday party']}" in {row["event"] for row in rows}
    assert (missing["event"], missing["error"]) == ("", "cannot be read: No such file or directory")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "no such file or folder"),
        (["run", ".", "--preset", "quik"], 'did you mean "quick"'),
        (["run", ".", "--config", "gone.yaml"], "gone.yaml: cannot be read"),
        (["predict", "no/bundle", "x.jpg"], "not a bundle folder"),
        (["report", "ffffffffff"], "see: os2e runs"),
    ],
)
def test_a_users_mistake_is_one_line_and_exit_2(trained, arguments, message, tmp_path):
    done = command(*arguments, status=2, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert done.stdout == ""


def test_the_users_folder_is_not_made_the_home(own_photos):
    done = command("run", ".", status=2, cwd=own_photos, OS2E_HOME="")
    assert "inside your data" in done.stderr
    assert not (own_photos / ".os2e").exists()


def test_ui_serves_the_runs_and_their_reports(trained):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with Server([OS2E, "ui", "--port", port], f"{url}/health"):
        page = requests.get(
            f"{url}/get-artifact", {"run_id": trained.plan.run_id, "path": "report.html"}
        )
    assert page.content == (trained.folder / "report.html").read_bytes()
