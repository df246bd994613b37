"""What a backend is asked for by the compiled pipelines."""

import pytest
import yaml
from kfp import components, dsl

from os2e.cli.cluster_options import Pods
from os2e.pipeline.budget import estimate, loop_bounds
from os2e.pipeline.cluster import Cluster
from os2e.pipeline.dags import label_pipeline, pipeline_for, sweep_pipeline, training_pipeline
from os2e.pipeline.detection import DETECTION
from os2e.pipeline.photos import PHOTOS, photo_pipeline
from os2e.pipeline.requests import run_requests
from os2e.pipeline.submission import compile_pipeline

from kfp_api import pods_of
from runs import command, only_plan

DATA = "s3://archive/events"
SEVEN = ["responses", "select", "soft-codes", "finetune", "infer", "fuse", "evaluate"]
LOOPS = ("responses", "finetune", "infer")
OPTIONS = """
    --image registry/os2e:1 --gpu-image registry/os2e:1-cuda --gpus finetune=4 --shards 3
    --memory 6Gi --memory package=9Gi --memory fuse=7Gi --memory finetune=64Gi --memory source=5Gi
    --memory finish=3Gi --cpus probe=2500m --disk features=200Gi
    --node-selector pool=ml --gpu-node-selector card=h100
    --gpu-toleration nvidia.com/gpu:NoSchedule --toleration spot=yes
    --pull-secret pull --s3-secret my-s3 --parallelism 7 --retries 5
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "pipeline.yaml"
    secret = "never-to-be-seen"
    environment = {
        "AWS_SECRET_ACCESS_KEY": secret,
        "MLFLOW_TRACKING_URI": f"https://me:{secret}@ui",
    }
    command("compile", "-o", path, *OPTIONS.split(), **environment)
    return path


def documents(pipeline, folder):
    compile_pipeline(pipeline, path := folder / "pipeline.yaml")
    return list(yaml.safe_load_all(path.read_text()))


def containers_of(spec):
    executors = spec["deploymentSpec"]["executors"].items()
    return {name.removeprefix("exec-"): executor["container"] for name, executor in executors}


def variables(container):
    return {variable["name"]: variable["value"] for variable in container["env"]}


def ports(part, side):
    return {name: port for kind in part.get(side, {}).values() for name, port in kind.items()}


def container_tasks(spec):
    dags = (part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part)
    tasks = (task for dag in dags for task in dag["tasks"].values())
    return [task for task in tasks if "dag" not in spec["components"][task["componentRef"]["name"]]]


def test_each_stages_pod_asks_for_what_the_options_say(compiled):
    spec, platform = yaml.safe_load_all(compiled.read_text())
    containers = containers_of(spec)
    gpus = {k: c["resources"].get("accelerator") for k, c in containers.items()}
    assert {k: (g["resourceType"], g["resourceCount"]) for k, g in gpus.items() if g} == {
        "responses": ("nvidia.com/gpu", "1"),
        "finetune": ("nvidia.com/gpu", "4"),
        "infer": ("nvidia.com/gpu", "1"),
    }
    assert variables(containers["finetune"])["OS2E_RANKS"] == "4"
    memory = {"plan": "5Gi", "finetune": "64Gi", "fuse": "9Gi", "evaluate": "3Gi"}
    threads = {"responses": "2", "select": "3", "finetune": "8", "infer": "2"}
    for name, container in containers.items():
        pod, has_gpu = pods_of(platform)[f"exec-{name}"], bool(gpus[name])
        assert container["image"] == "registry/os2e:1" + "-cuda" * has_gpu
        assert container["resources"]["resourceMemoryLimit"] == memory.get(name, "6Gi")
        assert variables(container)["OMP_NUM_THREADS"] == threads.get(name, "1")
        assert variables(container)["OS2E_MLFLOW_UI"] == "https://ui"
        disks = {mount["mountPath"]: mount.get("sizeLimit") for mount in pod["emptyDirMounts"]}
        assert disks["/tmp"] == ("200Gi" if name == "responses" else "50Gi")
        assert pod["nodeSelector"]["labels"] == {"pool": "ml"} | (
            {"card": "h100"} if has_gpu else {}
        )
        assert [t["operator"] for t in pod["tolerations"]] == ["Equal", "Exists"][: 1 + has_gpu]
        assert {secret["secretName"] for secret in pod["secretAsEnv"]} == {"my-s3", "os2e-mlflow"}
        assert [secret["secretName"] for secret in pod["imagePullSecret"]] == ["pull"]


def test_without_gpus_no_pod_asks_for_a_gpus_memory_and_disks_can_be_claimed(tmp_path):
    cluster = Pods(gpus=["0"], storage_class="fast").cluster()
    spec, platform = documents(photo_pipeline(cluster), tmp_path)
    assert {c["resources"]["resourceMemoryRequest"] for c in containers_of(spec).values()} == {
        "4Gi"
    }
    for pod in pods_of(platform).values():
        (volume,) = pod["genericEphemeralVolume"]
        assert (volume["mountPath"], volume["size"]) == ("/tmp", "50Gi")
        assert volume["storageClassName"] == "fast" and "emptyDirMounts" not in pod


def test_our_s3_keys_have_names_that_kfps_launcher_does_not_read(compiled):
    _, platform = yaml.safe_load_all(compiled.read_text())
    for pod in pods_of(platform).values():
        names = {k["secretKey"]: k["envVar"] for use in pod["secretAsEnv"] for k in use["keyToEnv"]}
        assert "AWS_ACCESS_KEY_ID" in names
        assert not any(name.startswith("AWS_") for name in names.values())


def test_every_task_is_retried_in_its_pod_and_by_argo_with_no_deadline_to_speak_of(compiled):
    spec = next(yaml.safe_load_all(compiled.read_text()))
    assert {variables(c)["OS2E_RETRIES"] for c in containers_of(spec).values()} == {"5"}
    for policy in (task["retryPolicy"] for task in container_tasks(spec)):
        assert policy["maxRetryCount"] == 5 and "policy" not in policy
        assert int(policy["backoffMaxDuration"].removesuffix("s")) > 100 * 86400


def test_no_task_has_the_cache_key_of_an_earlier_runs(tmp_path):
    sweep = sweep_pipeline(run_requests(DATA, "quick", None, ["seed=[1, 2]"]), cluster := Cluster())
    for pipeline in (sweep, training_pipeline(DETECTION, cluster), label_pipeline(cluster)):
        tasks = container_tasks(documents(pipeline, tmp_path)[0])
        given = [task["inputs"]["parameters"]["kfp_run_id"]["runtimeValue"] for task in tasks]
        # The driver replaces a constant that is exactly this, before it makes the key.
        assert tasks and given == [{"constant": "{{$.pipeline_job_uuid}}"}] * len(tasks)


def test_nothing_is_cached_installed_or_revealed(compiled):
    for unwanted in ("enableCache: true", "pip install", "never-to-be-seen"):
        assert unwanted not in compiled.read_text()


def test_the_graph_is_the_plan_and_the_seven_components_in_a_chain(compiled):
    spec = next(yaml.safe_load_all(compiled.read_text()))
    tasks = spec["root"]["dag"]["tasks"]
    names = {key: task["taskInfo"]["name"] for key, task in tasks.items()}
    after = {names[k]: {names[d] for d in t.get("dependentTasks", ())} for k, t in tasks.items()}
    assert sorted(after) == sorted(["plan", *SEVEN]) == sorted(PHOTOS.components)
    for earlier, later in zip(["plan", *SEVEN], SEVEN, strict=False):
        assert earlier in after[later]
        outputs = spec["components"][f"comp-{later}"]["outputDefinitions"]["artifacts"].values()
        kinds = [output["artifactType"]["schemaTitle"] for output in outputs]
        assert len(kinds) > 2 and {"system.Metrics", "system.Markdown"} <= set(kinds)
    loops = {names[key]: task.get("iteratorPolicy") for key, task in tasks.items()}
    assert {k: v for k, v in loops.items() if v} == {key: {"parallelismLimit": 7} for key in LOOPS}


def test_a_components_inputs_are_what_its_jobs_read_from_outside_the_loops(
    compiled, photos, config, own_home
):
    stages = {"source": "sources", "names": "sources", "ingest": "dataset", "select": "concepts"}
    stages |= {"probe": "probes", "soft-codes": "codes", "package": "bundle"}
    spec, jobs = next(yaml.safe_load_all(compiled.read_text())), only_plan(photos, config).plan.jobs
    by_id = {job.run_id: job for job in jobs}
    for name in SEVEN:
        read = [by_id[id_] for job in jobs if job.component == name for id_ in job.inputs.values()]
        outside = {job.stage for job in read if job.component not in (name, *LOOPS)}
        declared = spec["components"][f"comp-{name}"]["inputDefinitions"]["artifacts"]
        assert set(declared) == {stages.get(stage, stage) for stage in outside}


@pytest.mark.parametrize(("shards", "at_most"), [(1, 60), (3, 100)])
def test_the_estimate_bounds_the_pods_of_a_real_plan(photos, config, own_home, shards, at_most):
    requests, cluster = run_requests(DATA, "quick", config, []), Cluster(shards=shards)
    sent = pipeline_for(requests, cluster)
    idle = estimate(*sent, {}).pods
    assert idle == 1 + 2 * 5 + len(LOOPS) <= 25  # the root's driver, two a task, one a loop
    batch = only_plan(photos, config, shards=shards).batch  # two streams, three regimes each
    started = idle + 3 * sum(len(batch.items(loop)) for loop in LOOPS)
    bound = estimate(*sent, loop_bounds(requests, cluster)).pods
    assert started <= bound <= at_most and (shards > 1 or started == bound)


def dangling(spec):
    """Inputs that name a parameter, an artifact, a task or an output that is not there."""
    for dag in (c for c in (spec["root"], *spec["components"].values()) if "dag" in c):
        tasks, own = dag["dag"]["tasks"], ports(dag, "inputDefinitions")
        parts = {name: spec["components"][t["componentRef"]["name"]] for name, t in tasks.items()}
        for name, task in tasks.items():
            given, declared = ports(task, "inputs"), ports(parts[name], "inputDefinitions")
            item = task.get("parameterIterator", {}).get("itemInput")
            needed = {key for key in declared if not declared[key].get("isOptional")}
            yield from needed - {*given, item}
            yield from set(given) - set(declared)
            yield from set(task.get("dependentTasks", ())) - set(tasks)
            for key, origin in given.items():
                for kind in ("Parameter", "Artifact"):
                    if origin.get(f"componentInput{kind}") not in (None, *own):
                        yield key
                    if link := origin.get(f"taskOutput{kind}"):
                        outputs = ports(parts.get(link["producerTask"], {}), "outputDefinitions")
                        if link[f"output{kind}Key"] not in outputs:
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
    ours = (photo_pipeline(), training_pipeline(DETECTION), sweep_pipeline(orders, cluster))
    for pipeline in (*ours, label_pipeline(cluster), theirs):
        compile_pipeline(pipeline, path)
        spec, *platform = yaml.safe_load_all(path.read_text())
        assert list(dangling(spec)) == []
        assert "enableCache: true" not in path.read_text() or pipeline is theirs
    assert len(pods_of(*platform)) == len(spec["deploymentSpec"]["executors"]) - 1
    del spec["root"]["inputDefinitions"]["parameters"]["photos"]
    assert list(dangling(spec)) == ["data"]
