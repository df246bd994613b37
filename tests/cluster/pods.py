"""The manifests' containers as local processes, in the absence of a kubelet."""

import re
import subprocess
import sys
from pathlib import Path

import yaml

from servers import program

MANIFESTS = Path(__file__).parents[2] / "manifests"
NAMESPACE = "photos"


def build(folder):
    """The objects of a kustomization."""
    text = subprocess.check_output([program("kustomize"), "build", MANIFESTS / folder], text=True)
    return list(yaml.safe_load_all(text))


def pod_templates(objects):
    """By the name of their Deployment or StatefulSet."""
    workloads = [found for found in objects if found["kind"] in ("Deployment", "StatefulSet")]
    return {found["metadata"]["name"]: found["spec"]["template"] for found in workloads}


def containers(template):
    return [*template["spec"].get("initContainers", []), *template["spec"]["containers"]]


class Pod:
    """`secrets` holds each Secret's data by its name. Volumes become folders in `folder`."""

    def __init__(self, objects, name, secrets, folder):
        template = pod_templates(objects)[name]
        self.containers = {container["name"]: container for container in containers(template)}
        self._secrets, self._folder = secrets, folder
        self._maps = {o["metadata"]["name"]: o["data"] for o in objects if o["kind"] == "ConfigMap"}
        for container in self.containers.values():
            for mount in container["volumeMounts"]:
                (folder / mount["name"]).mkdir(parents=True, exist_ok=True)
        for volume in template["spec"]["volumes"]:
            if "configMap" in volume:
                for file, text in self._maps[volume["configMap"]["name"]].items():
                    (folder / volume["name"] / file).write_text(text)

    def process(self, name, ports=None, command=None):
        """A container's command, or another one inside it, and its variables, on loopback.

        `ports` maps the manifest's ports to free ones.
        """
        container = self.containers[name]
        variables = self._variables(container)
        mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        mounted = re.compile(rf"(?<![^=\s])({'|'.join(mounts)})\b")

        def local(text):
            text = mounted.sub(lambda path: str(self._folder / mounts[path[1]]), text)
            for port, free in (ports or {}).items():
                text = re.sub(rf"(port=|127.0.0.1:){port}\b", rf"\g<1>{free}", text)
            return text.replace("0.0.0.0", "127.0.0.1")

        for variable in container.get("env", []):
            if "value" in variable:
                variables[variable["name"]] = local(variable["value"])
        first, *rest = (
            re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], local(word))
            for word in command or container["command"]
        )
        installed = Path(sys.executable).with_name(first)
        return [str(installed) if installed.exists() else program(first), *rest], variables

    def _variables(self, container):
        variables = {}
        for source in container.get("envFrom", []):
            variables |= self._secrets[source["secretRef"]["name"]]
        for variable in container.get("env", []):
            match variable.get("valueFrom"):
                case {"secretKeyRef": {"name": name, "key": key}}:
                    variables[variable["name"]] = self._secrets[name][key]
                case {"configMapKeyRef": {"name": name, "key": key}}:
                    variables[variable["name"]] = self._maps[name][key]
                case {"fieldRef": {"fieldPath": "metadata.namespace"}}:
                    variables[variable["name"]] = NAMESPACE
                case {"resourceFieldRef": {"resource": "requests.cpu"}}:
                    variables[variable["name"]] = container["resources"]["requests"]["cpu"]
        return variables
