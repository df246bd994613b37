"""MLflow as the manifests start it."""

import os
import re
import subprocess
from secrets import token_hex

import pytest
import requests
from mlflow import MlflowClient

from pods import NAMESPACE, Pod, build
from servers import free_port

API = "api/2.0/mlflow"
SEARCH = f"{API}/experiments/search?max_results=1"


def ask(services, path, user, *, json=None, **headers):
    url = f"{services.environment['MLFLOW_TRACKING_URI']}/{path}"
    method = "POST" if json else "GET"
    return requests.request(method, url, auth=user, json=json, headers=headers, timeout=30)


@pytest.fixture
def task(services):
    return tuple(services.environment[f"MLFLOW_TRACKING_{k}"] for k in ("USERNAME", "PASSWORD"))


@pytest.fixture
def client(services, monkeypatch):
    for name, value in services.environment.items():
        monkeypatch.setenv(name, value)
    return MlflowClient(*[services.environment["MLFLOW_TRACKING_URI"]] * 2)


@pytest.mark.parametrize("path", ["", SEARCH, f"ajax-{SEARCH}"])
def test_nothing_is_shown_without_signing_in(services, task, path):
    assert ask(services, path, task).status_code == 200
    assert ask(services, path, None).status_code == 401
    assert ask(services, path, (task[0], "not the password")).status_code == 401


def test_it_answers_to_its_names_in_the_cluster_and_to_no_others(services, task):
    names = ["", f".{NAMESPACE}", f".{NAMESPACE}.svc", f".{NAMESPACE}.svc.cluster.local"]
    for host in [*(f"os2e-mlflow{name}:5000" for name in names), "localhost:5001"]:
        assert ask(services, SEARCH, task, Host=host).status_code == 200, host
    assert ask(services, SEARCH, task, Host="mlflow.example:5000").status_code == 403


def test_the_kubelet_can_probe_it_by_the_pods_address(services):
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        path = services.pod.containers["mlflow"][probe]["httpGet"]["path"].lstrip("/")
        assert ask(services, path, None, Host="192.0.2.7:5000").status_code == 200


def test_people_read_what_tasks_write_and_cannot_change_it(services, client, task):
    run = client.create_run(client.create_experiment("read by people")).info
    client.log_text(run.run_id, "a parade", "report.txt")
    client.create_registered_model("read by people")
    assert run.artifact_uri.startswith(f"s3://{services.bucket}/")

    person = ("ada", token_hex(16))
    account = dict(zip(("username", "password"), person, strict=True))
    assert ask(services, f"{API}/users/create", task, json=account).status_code == 403
    assert ask(services, f"{API}/users/create", services.admin, json=account).status_code == 200

    report = f"get-artifact?run_uuid={run.run_id}&path=report.txt"  # as the UI fetches it
    assert ask(services, report, person).text == "a parade"
    assert ask(services, report, None).status_code == 401
    assert ask(services, f"{API}/registered-models/get?name=read by people", person).ok
    deletion = ask(services, f"{API}/runs/delete", person, json={"run_id": run.run_id})
    assert deletion.status_code == 403


def test_a_restart_takes_up_a_changed_password(services):
    command, variables = services.pod.process("task-user")
    user = ("rotated", token_hex(16))
    for password in (token_hex(16), user[1]):
        account = {"TASK_USERNAME": user[0], "TASK_PASSWORD": password}
        subprocess.run(command, env={**os.environ, **variables, **account}, check=True)
    assert ask(services, SEARCH, user).status_code == 200


def test_no_secret_is_in_its_command_or_its_log(services, task):
    assert ask(services, SEARCH, task).ok
    command, _ = services.pod.process("mlflow")
    log = services.mlflow.log()
    assert "experiments/search" in log
    assert not [secret for secret in services.secrets if secret in f"{command} {log}"]


def test_the_serving_pod_signs_in_and_asks_the_registry_for_its_model(services, tmp_path):
    objects = build("serving")
    [settings] = (found["data"] for found in objects if found["kind"] == "ConfigMap")
    settings["MODEL"] = "models:/absent/1"
    pod = Pod(objects, "os2e-serve", {"os2e-mlflow": services.environment, "os2e-s3": {}}, tmp_path)
    command, variables = pod.process("serve", {8000: free_port()})
    done = subprocess.run(command, env={**os.environ, **variables}, timeout=120)
    assert done.returncode
    # A request that is not signed in would have stopped at a 401.
    assert re.search(r'/get\?name=absent\S* HTTP/1.1" 40[34]', services.mlflow.log())
