"""A stand-in for KFP's REST API, as its backend cannot run without a cluster.

It reads each request with KFP's own models, and refuses one that they do not cover.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import kfp_server_api
from google.protobuf.json_format import ParseDict
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec, PlatformSpec

_MODELS = {
    "experiments": ("V2beta1Experiment", "experiment_id"),
    "runs": ("V2beta1Run", "run_id"),
    "recurringruns": ("V2beta1RecurringRun", "recurring_run_id"),
}


@contextmanager
def kfp_api(*, token=None, multi_user=False, version="2.17.2", execute=lambda run: "SUCCEEDED"):
    """Gives `url`, and lists of what was created. `execute` gives a run's final state."""
    api = SimpleNamespace(experiments=[], runs=[], recurringruns=[], requests=[])
    health = {"multi_user": multi_user, "tag_name": version}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            kind, _, name = (
                self.path.partition("?")[0].removeprefix("/apis/v2beta1/").partition("/")
            )
            if kind == "runs":
                (run,) = (run for run in api.runs if run.run_id == name)
                return self.reply({"run_id": name, "state": execute(run)})
            known = {"healthz": health, "experiments": {"experiments": []}}
            return self.reply(known.get(kind, {}), 200 if kind in known else 404)

        def do_POST(self):
            kind = self.path.partition("?")[0].rpartition("/")[2]
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            api.requests.append(body)
            (model, id_field), client = _MODELS[kind], kfp_server_api.ApiClient()
            made = client.deserialize(SimpleNamespace(data=body), model)
            if client.sanitize_for_serialization(made) != json.loads(body) or _faults(made):
                return self.reply({"error": f"not a valid {model}"}, 400)
            setattr(made, id_field, f"{kind}-{id(api)}-{len(getattr(api, kind))}")
            getattr(api, kind).append(made)
            return self.reply({id_field: getattr(made, id_field)})

        def reply(self, value, status=200):
            credentials = (self.headers["Authorization"], self.headers["Cookie"])
            if token and not {f"Bearer {token}", f"session={token}"} & set(credentials):
                value, status = {"error": "unauthenticated"}, 401
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        api.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()


def _faults(request):
    """Parameters that the pipeline lacks or needs. A spec that is not KFP's raises."""
    if not getattr(request, "pipeline_spec", None):
        return set()
    spec = ParseDict(request.pipeline_spec["pipeline_spec"], PipelineSpec())
    ParseDict(request.pipeline_spec["platform_spec"], PlatformSpec())
    for pod in pods_of(request.pipeline_spec["platform_spec"]).values():
        ParseDict(pod, KubernetesExecutorConfig())
    declared, given = spec.root.input_definitions.parameters, request.runtime_config.parameters
    needed = {name for name in declared if not declared[name].is_optional}
    return (set(given) - set(declared)) | (needed - set(given))


def pods_of(platform_spec):
    return platform_spec["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
