"""What `compile` writes and what `submit` sends."""

import json

import pytest
import yaml
from kfp import components, dsl

from os2e.cli.cluster_options import Destination, Pods
from os2e.cli.submit import submit
from os2e.errors import UserError
from os2e.pipeline.cluster import Cluster
from os2e.pipeline.dags import label_pipeline
from os2e.pipeline.photos import photo_pipeline
from os2e.pipeline.presets import load_settings
from os2e.pipeline.requests import run_requests
from os2e.pipeline.submission import compile_pipeline
from os2e.pipeline.sweeps import sweep_pipeline

from kfp_api import kfp_api, pods_of
from runs import command, only_plan
from servers import free_port

DATA = "s3://archive/events"


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "pipeline.yaml"
    command(
        *(
            "compile",
            "-o",
            path,
            "--image",
            "registry/os2e:1",
            "--gpu-image",
            "registry/os2e:1-cuda",
        ),
        *(
            "--gpus",
            "finetune=4",
            "--memory",
            "6Gi",
            "--memory",
            "package=9Gi",
            "--memory",
            "fuse=7Gi",
            "--memory",
            "finetune=64Gi",
            "--shards",
            3,
        ),
        *("--node-selector", "pool=ml", "--gpu-node-selector", "card=h100", "--retries", 5),
        *("--gpu-toleration", "nvidia.com/gpu:NoSchedule", "--toleration", "spot=yes"),
        *("--pull-secret", "pull", "--s3-secret", "my-s3", "--parallelism", 7),
        AWS_SECRET_ACCESS_KEY="never-to-be-seen",
    )
    return path


def test_each_stages_pod_asks_for_what_the_options_say(compiled):
    spec, platform = yaml.safe_load_all(compiled.read_text())
    containers = {k: v["container"] for k, v in spec["deploymentSpec"]["executors"].items()}
    gpus = {k: c["resources"].get("accelerator") for k, c in containers.items()}
    assert {k: (g["resourceType"], g["resourceCount"]) for k, g in gpus.items() if g} == {
        "exec-responses": ("nvidia.com/gpu", "1"),
        "exec-finetune": ("nvidia.com/gpu", "4"),
        "exec-infer": ("nvidia.com/gpu", "1"),
    }
    assert {"name": "OS2E_RANKS", "value": "4"} in containers["exec-finetune"]["env"]
    assert set(pods_of(platform)) == set(containers)
    for name, pod in pods_of(platform).items():
        has_gpu, limit = bool(gpus[name]), containers[name]["resources"]["resourceMemoryLimit"]
        assert containers[name]["image"] == "registry/os2e:1" + "-cuda" * has_gpu
        assert limit == {"exec-finetune": "64Gi", "exec-fuse": "9Gi"}.get(name, "6Gi")
        assert pod["nodeSelector"]["labels"] == {"pool": "ml"} | (
            {"card": "h100"} if has_gpu else {}
        )
        assert [t["operator"] for t in pod["tolerations"]] == ["Equal", "Exists"][: 1 + has_gpu]
        assert {secret["secretName"] for secret in pod["secretAsEnv"]} == {"my-s3", "os2e-mlflow"}
        assert [secret["secretName"] for secret in pod["imagePullSecret"]] == ["pull"]


def test_kfps_cache_is_off_and_nothing_is_installed_or_revealed(compiled):
    text = compiled.read_text()
    spec = next(yaml.safe_load_all(text))
    tasks = spec["root"]["dag"]["tasks"].values()
    loops = [task["iteratorPolicy"] for task in tasks if "parameterIterator" in task]
    assert loops == [{"parallelismLimit": 7}] * 3
    assert text.count("maxRetryCount: 5") == len(spec["deploymentSpec"]["executors"])
    for unwanted in ("enableCache: true", "pip install", "never-to-be-seen"):
        assert unwanted not in text
    shown = spec["components"]["comp-finish"]["outputDefinitions"]["artifacts"].values()
    assert {a["artifactType"]["schemaTitle"] for a in shown} == {"system.HTML", "system.Metrics"}


def test_the_seven_components_are_chained_and_a_run_starts_few_pods(
    compiled, photos, config, own_home
):
    spec = next(yaml.safe_load_all(compiled.read_text()))
    seven = ["responses", "select", "soft-codes", "finetune", "infer", "fuse", "evaluate"]
    assert {f"comp-{name}" for name in seven} <= spec["components"].keys()
    tasks = spec["root"]["dag"]["tasks"]
    assert sum(not task.get("dependentTasks") for task in tasks.values()) == 1

    # A driver, two pods a task, one a loop, and three an iteration.
    idle = 1 + sum(1 if "parameterIterator" in task else 2 for task in tasks.values())
    jobs = only_plan(photos, config).plan.jobs  # two streams, three regimes each
    iterations = {job.task for job in jobs if job.component in ("responses", "finetune", "infer")}
    assert idle <= 25 and idle + 3 * len(iterations) <= 60


def dangling(spec):
    """Inputs that name a parameter, a task or an output that is not there."""
    for dag in (c for c in (spec["root"], *spec["components"].values()) if "dag" in c):
        tasks, own = dag["dag"]["tasks"], dag.get("inputDefinitions", {}).get("parameters", {})
        parts = {name: spec["components"][t["componentRef"]["name"]] for name, t in tasks.items()}
        for name, task in tasks.items():
            given = task.get("inputs", {}).get("parameters", {})
            declared = parts[name].get("inputDefinitions", {}).get("parameters", {})
            item = task.get("parameterIterator", {}).get("itemInput")
            needed = {key for key in declared if not declared[key].get("isOptional")}
            yield from needed - {*given, item}
            yield from set(given) - set(declared)
            yield from set(task.get("dependentTasks", ())) - set(tasks)
            for key, origin in given.items():
                if origin.get("componentInputParameter") not in (None, *own):
                    yield key
                if link := origin.get("taskOutputParameter"):
                    outputs = parts.get(link["producerTask"], {}).get("outputDefinitions", {})
                    if link["outputParameterKey"] not in outputs.get("parameters", {}):
                        yield key


@dsl.component(base_image="python:3.11")
def announce(run_id: str) -> None:
    print(run_id)


def test_no_pipeline_has_a_dangling_input_alone_or_as_someone_elses_step(compiled, tmp_path):
    os2e = components.load_component_from_file(str(compiled))

    @dsl.pipeline
    def theirs(photos: str) -> None:
        announce(run_id=os2e(data=photos).output)

    orders, path = run_requests(DATA, "quick", None, ["seed=[1, 2]"]), tmp_path / "pipeline.yaml"
    cluster = Cluster(shards=2)
    ours = (photo_pipeline(), sweep_pipeline(orders, cluster), label_pipeline(cluster))
    for pipeline in (*ours, theirs):
        compile_pipeline(pipeline, path)
        spec, *platform = yaml.safe_load_all(path.read_text())
        assert list(dangling(spec)) == []
        assert "enableCache: true" not in path.read_text() or pipeline is theirs
    assert len(pods_of(*platform)) == len(spec["deploymentSpec"]["executors"]) - 1
    del spec["root"]["inputDefinitions"]["parameters"]["photos"]
    assert list(dangling(spec)) == ["data"]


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
