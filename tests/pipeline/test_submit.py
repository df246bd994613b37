"""What `submit` sends, and what it refuses."""

import json

import pytest

from os2e.cli.cluster_options import Destination, Pods
from os2e.cli.submit import submit
from os2e.errors import UserError
from os2e.pipeline.presets import load_settings

from kfp_api import kfp_api
from runs import command
from servers import free_port

DATA = "s3://archive/events"


@pytest.fixture(autouse=True)
def no_aws_files(monkeypatch, tmp_path):
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")


def test_submit_signs_in_sends_the_settings_and_prints_the_link():
    with kfp_api(token="hush-hush", multi_user=True) as api:
        done = command(
            *("submit", DATA, "--host", api.url, "--namespace", "team", "--experiment", "events"),
            *("--service-account", "runner", "--set", "descriptions.a=python3 {{$}}", "--wait"),
            OS2E_KFP_TOKEN="hush-hush",
        )
    (experiment,), (run,) = api.experiments, api.runs
    assert (experiment.display_name, experiment.namespace) == ("events", "team")
    assert (run.experiment_id, run.service_account) == (experiment.experiment_id, "runner")
    sent = run.runtime_config.parameters
    assert sent["data"] == DATA
    assert json.loads(sent["settings"]) == load_settings(
        assignments=["descriptions.a=python3 {{$}}"]
    ).model_dump(mode="json")
    assert "{{" not in sent["settings"]
    assert f"{api.url}/#/runs/details/{run.run_id}" in done.stdout
    assert "was not checked" in done.stderr
    assert "hush-hush" not in "".join([*api.requests, done.stdout, done.stderr])


def send(data=DATA, assignments=None, **options):
    defaults = vars(Destination()) | vars(Pods())
    submit(data=str(data), assignments=assignments, **defaults | options)


def test_a_schedule_gets_kfps_field_of_seconds():
    with kfp_api(token="hush") as api:
        send(host=api.url, cookies="session=hush", schedule="30 3 * * 1")
    (recurring,) = api.recurringruns
    assert recurring.trigger.cron_schedule.cron == "0 30 3 * * 1"
    assert (recurring.no_catchup, recurring.max_concurrency, api.runs) == (True, "1", [])


def swept(count):
    return f"streams.objects.alpha={[(n + 1) / 1000 for n in range(count)]}"


@pytest.mark.parametrize(
    "options",
    [
        {"assignments": [swept(50)]},
        {"shards": 256},
        {"shards": 256, "parallelism": 64},
        {"assignments": [swept(50)], "shards": 256},
        {"detect": True, "shards": 256},
    ],
)
def test_large_requests_go_as_one_run_with_room_to_spare(options, capsys):
    with kfp_api() as api:
        send(host=api.url, as_json=True, **options)
    printed = capsys.readouterr()
    estimate = json.loads(printed.out)["estimate"]
    assert f"up to {estimate['pods']} pods" in printed.err
    assert printed.err.count("was not checked") == 1
    assert len(api.runs) == 1
    assert len(api.requests[-1]) / 1024 < estimate["workflow_kib"] < 850


@pytest.mark.parametrize(("version", "asked"), [("2.17.2", 0), ("unknown", 0), ("2.18.0", 8)])
def test_a_backend_that_can_retry_evicted_pods_is_asked_to(version, asked):
    with kfp_api(version=version) as api:
        send(host=api.url)
    assert api.requests[-1].count("POLICY_ALWAYS") == asked


def test_waiting_for_a_run_that_fails_exits_with_1():
    with kfp_api(execute=lambda run: "FAILED") as api, pytest.raises(SystemExit, match="1"):
        send(host=api.url, wait=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": "wrong"}, "OS2E_KFP_TOKEN"),
        ({"namespace": None}, "give your --namespace"),
        ({"host": f"http://127.0.0.1:{free_port()}"}, "check --host"),
        ({"gpus": ["fuse=1"]}, "fuse has no use for a GPU"),
        ({"gpus": ["finetun=1"]}, 'did you mean "finetune"'),
        ({"memory": ["16"]}, "--memory"),
        ({"toleration": ["a:Never"]}, "--toleration"),
        ({"disk": ["lots"]}, "--disk"),
        ({"mlflow_ui": "https://me:pw@mlflow"}, "--mlflow-ui"),
        ({"shards": 256, "parallelism": 256}, "lower --parallelism"),
        ({"data": "local", "shards": 256, "parallelism": 256}, "lower --parallelism"),
        ({"assignments": [swept(300)]}, "sweep fewer values"),
        ({"schedule": "daily"}, "cron"),
        ({"gpus": ["0"], "assignments": ["device=cuda"]}, "device=auto"),
        ({"assignments": ["streams.scenes.source.classes=https://me:pw@x/a.txt"]}, "password"),
        ({"data": "local"}, "--upload-to"),
        ({"data": "local", "assignments": ["background=nope"]}, 'no class is named "nope"'),
    ],
)
def test_what_would_fail_on_the_cluster_is_refused_before_it_is_sent(photos, options, message):
    options |= {"data": photos} if "data" in options else {}
    with kfp_api(token="hush", multi_user=True) as api, pytest.raises(UserError, match=message):
        send(**{"host": api.url, "token": "hush", "namespace": "team"} | options)
    assert api.runs == api.recurringruns == []
