"""The manifests, and the manual's overlays, against a real Kubernetes API server."""

import json
import re
import shutil
from base64 import b64decode
from importlib.metadata import version
from urllib.parse import urlsplit

import pytest
import yaml

from apiserver import kubernetes_api
from pods import MANIFESTS, NAMESPACE, build, containers, pod_templates

TASK = {"app.kubernetes.io/part-of": "os2e", "app.kubernetes.io/component": "task"}
STRICT = ("--warnings-as-errors", "--validate=strict")


@pytest.fixture(scope="module")
def objects():
    return [*build("dev"), *build("serving")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes_api(tmp_path_factory.mktemp("kubernetes")) as cluster:
        restricted_namespace(cluster, NAMESPACE)
        cluster.kubectl("config", "set-context", "--current", f"--namespace={NAMESPACE}")
        for folder in ("dev", "serving"):
            cluster.kubectl("apply", *STRICT, "-k", MANIFESTS / folder)
        cluster.run(MANIFESTS / "create-secrets.sh", NAMESPACE, "dev")
        yield cluster


def restricted_namespace(cluster, name):
    levels = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
    cluster.kubectl("create", "namespace", name)
    cluster.kubectl("label", "namespace", name, *levels)


def stored(cluster, kind, namespace=NAMESPACE):
    items = json.loads(cluster.kubectl("get", kind, "-n", namespace, "-ojson").stdout)["items"]
    return {item["metadata"]["name"]: item for item in items}


def stored_secrets(cluster, namespace=NAMESPACE):
    return {
        name: {key: b64decode(value).decode() for key, value in secret["data"].items()}
        for name, secret in stored(cluster, "secrets", namespace).items()
    }


def selects(selector, labels):
    return selector.items() <= labels.items()


def test_every_pod_is_admitted_at_the_restricted_level_and_a_careless_one_is_not(cluster):
    templates = pod_templates(stored(cluster, "deployments,statefulsets").values())
    assert set(templates) == {"os2e-mlflow", "os2e-postgres", "os2e-s3", "os2e-serve"}
    for name, template in templates.items():
        spec = template["spec"]
        if name in ("os2e-postgres", "os2e-s3"):  # as a StatefulSet's controller would
            spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        create = ("create", "--dry-run=server", "-f-")
        cluster.kubectl(*create, text=json.dumps(pod))
        del spec["containers"][0]["securityContext"]
        refusal = cluster.kubectl(*create, text=json.dumps(pod), check=False)
        assert refusal.returncode and 'violates PodSecurity "restricted' in refusal.stderr


def test_the_manuals_limit_range_gives_a_task_its_request_for_disk(cluster):
    manual = (MANIFESTS.parent / "docs" / "deploy.md").read_text()
    (limits,) = re.findall(r"```yaml\n# deploy/disk/limits.yaml\n(.*?)```", manual, re.DOTALL)
    cluster.kubectl("create", "namespace", "profile")
    cluster.kubectl("apply", "-n", "profile", "-f-", text=limits)
    pod = cluster.kubectl("run", "task", "-nprofile", "--image=os2e", "--dry-run=server", "-ojson")
    (container,) = json.loads(pod.stdout)["spec"]["containers"]
    assert container["resources"] == {"requests": {"ephemeral-storage": "8Gi"}}


def test_the_manuals_overlays_apply(cluster, tmp_path):
    manual = (MANIFESTS.parent / "docs" / "deploy.md").read_text(encoding="utf-8")
    overlays = re.findall(r"```yaml\n# (\S+)/kustomization.yaml\n(.*?)```", manual, re.DOTALL)
    assert len(overlays) == 3
    shutil.copytree(MANIFESTS, tmp_path / "manifests")
    restricted_namespace(cluster, "kubeflow")
    for folder, text in overlays:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "kustomization.yaml").write_text(text)
        applied = cluster.kubectl("apply", *STRICT, "-oyaml", "-k", tmp_path / folder).stdout
        items = yaml.safe_load(applied)["items"]
        images = {c["image"] for pod in pod_templates(items).values() for c in containers(pod)}
        assert {image for image in images if "os2e" in image} == {
            f"registry.example.com/os2e:{version('os2e')}"
        }


@pytest.mark.parametrize(
    ("request_", "answer"),
    [
        ("create workflowtaskresults.argoproj.io", "yes"),
        ("patch workflowtaskresults.argoproj.io", "yes"),
        ("get configmaps/kfp-launcher", "yes"),
        ("get secrets/mlpipeline-minio-artifact", "yes"),
        ("get pods/its-own", "yes"),
        ("get secrets/os2e-mlflow-admin", "no"),
        ("get secrets/os2e-postgres", "no"),
        ("list secrets", "no"),
        ("create pods", "no"),
        ("create pods --subresource=exec", "no"),
        ("create workflows.argoproj.io", "no"),
        ("get pods --namespace=default", "no"),
    ],
)
def test_tasks_may_do_what_kfp_needs_and_no_more(cluster, argo, request_, answer):
    account = f"--as=system:serviceaccount:{NAMESPACE}:os2e-task"
    reply = cluster.kubectl("auth", "can-i", account, *request_.split(), check=False)
    assert (reply.stdout.strip(), reply.stderr) == (answer, "")


@pytest.fixture(scope="module")
def argo(cluster):
    """Argo's kinds, by name only: `kubectl auth can-i` needs them to resolve an API group."""
    schema = {"openAPIV3Schema": {"type": "object"}}
    for kind in ("Workflow", "WorkflowTaskResult"):
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.argoproj.io"},
            "spec": {
                "group": "argoproj.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [
                    {"name": "v1alpha1", "served": True, "storage": True, "schema": schema}
                ],
            },
        }
        cluster.kubectl("create", "-f-", text=json.dumps(definition))
    cluster.kubectl("wait", "--for=condition=established", "crd", "--all")
    cluster.kubectl("api-resources")  # refreshes kubectl's cache of kinds


def test_the_script_makes_every_secret_that_a_pod_reads(cluster, objects):
    secrets = stored_secrets(cluster)
    read = set()
    for template in pod_templates(objects).values():
        for container in containers(template):
            read |= {source["secretRef"]["name"] for source in container.get("envFrom", [])}
            for variable in container["env"]:
                if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                    assert secrets[reference["name"]][reference["key"]]
                    read.add(reference["name"])
    assert read == set(secrets)


def test_the_secrets_addresses_lead_to_pods(cluster, objects):
    secrets, services = stored_secrets(cluster), stored(cluster, "services")
    urls = [
        secrets["os2e-mlflow"]["MLFLOW_TRACKING_URI"],
        secrets["os2e-s3"]["AWS_ENDPOINT_URL"],
        f"//{secrets['os2e-postgres']['PGHOST']}:5432",
        "//os2e-serve:8000",
    ]
    for address in map(urlsplit, urls):
        name = address.hostname.removesuffix(f".{NAMESPACE}.svc")
        service, template = services[name]["spec"], pod_templates(objects)[name]
        [port], [container] = service["ports"], template["spec"]["containers"]
        assert selects(service["selector"], template["metadata"]["labels"])
        assert (service["type"], port["port"]) == ("ClusterIP", address.port)
        assert container["ports"] == [{"name": port["targetPort"], "containerPort": address.port}]


def test_the_script_draws_new_passwords_prints_none_and_never_replaces_one(cluster):
    def passwords(namespace):
        return [
            value
            for secret in stored_secrets(cluster, namespace).values()
            for key, value in secret.items()
            if re.search("password|secret|signing", key, re.IGNORECASE)
        ]

    script = MANIFESTS / "create-secrets.sh"
    cluster.kubectl("create", "namespace", "other")
    said = [cluster.run(script, "other")]
    assert set(stored_secrets(cluster, "other")) == {"os2e-mlflow", "os2e-mlflow-admin"}
    first = passwords("other")
    said.append(cluster.run(script, "other", "dev"))
    assert set(first) < set(passwords("other"))

    everything = passwords("other") + passwords(NAMESPACE)
    assert len(set(everything)) == 10 and min(map(len, everything)) >= 32
    assert not [word for word in everything for done in said if word in done.stdout + done.stderr]
    assert "usage" in cluster.run(script, "other", "prod", check=False).stderr


def test_no_secret_is_committed_or_put_in_a_command(objects):
    assert "Secret" not in {found["kind"] for found in objects}
    secret = re.compile("password|secret|token|key", re.IGNORECASE)
    for template in pod_templates(objects).values():
        for container in containers(template):
            assert not secret.search(" ".join(container.get("command", [])))
            for variable in container["env"]:
                if secret.search(variable["name"]):
                    assert set(variable["valueFrom"]["secretKeyRef"]) == {"name", "key"}
    for data in (found["data"] for found in objects if found["kind"] == "ConfigMap"):
        assert not secret.search(" ".join(data))
        assert not re.search(r"^admin_password|://\w+:\w+@", "\n".join(data.values()), re.MULTILINE)


def test_the_base_names_no_bucket():
    assert "s3://" not in json.dumps(build("base"))


def test_images_are_pinned(objects):
    images = {c["image"] for pod in pod_templates(objects).values() for c in containers(pod)}
    assert {image for image in images if "os2e" in image} == {f"os2e:{version('os2e')}"}
    assert all(re.search(r":\d+\.\d+", image) for image in images)


def test_only_the_intended_connections_are_allowed(objects):
    pods = {name: pod["metadata"]["labels"] for name, pod in pod_templates(objects).items()}
    pods |= {"task": TASK, "client": {"os2e-client": "true"}, "stranger": {"app": "notebook"}}
    policies = [found["spec"] for found in objects if found["kind"] == "NetworkPolicy"]
    allowed = set()
    for target in pods.keys() - {"client", "stranger"}:
        [policy] = [p for p in policies if selects(p["podSelector"]["matchLabels"], pods[target])]
        assert policy["policyTypes"] == ["Ingress"]
        for rule in policy.get("ingress", []):
            allowed |= {
                (source, target, port["port"])
                for source, labels in pods.items()
                for peer in rule["from"]
                for port in rule["ports"]
                if selects(peer["podSelector"]["matchLabels"], labels)
            }
    assert allowed == {
        ("task", "os2e-mlflow", 5000),
        ("task", "os2e-s3", 8333),
        ("os2e-mlflow", "os2e-postgres", 5432),
        ("os2e-mlflow", "os2e-s3", 8333),
        ("os2e-serve", "os2e-mlflow", 5000),
        ("os2e-serve", "os2e-s3", 8333),
        ("client", "os2e-serve", 8000),
    }
