"""Real servers on loopback, which a test can stop and start again."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import pytest
import requests

_GIVEN_PORTS = set()


def free_port():
    """Never the same one twice, as its first taker may not be listening yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as server:
            if (port := server.getsockname()[1]) not in _GIVEN_PORTS:
                _GIVEN_PORTS.add(port)
                return port


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}, which `make test-cluster` installs")


class Server:
    """Runs from when it answers until the block ends. `ready` is a URL, or a function."""

    def __init__(self, arguments, ready, *, user=None, **environment):
        self._arguments, self._ready, self._user = [*map(str, arguments)], ready, user
        self._environment = {**os.environ, **environment}

    def start(self):
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            self._arguments,
            env=self._environment,
            user=self._user,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        deadline = time.monotonic() + 180
        while not (self._ready() if callable(self._ready) else _answers(self._ready)):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                pytest.fail(f"{self._arguments[0]} did not start:\n{self.log()[-3000:]}")
            time.sleep(0.2)

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()


def _answers(url):
    try:
        return requests.get(url, timeout=2).status_code < 500
    except requests.RequestException:
        return False


def s3_server(folder):
    """SeaweedFS, and the variables with which a client reaches it."""
    key = {"accessKey": "test-key", "secretKey": "test-s3-secret"}
    identity = {"name": "test", "credentials": [key], "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    url = f"http://127.0.0.1:{ports['s3.port']}"
    start = [program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    start += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"]
    start += ["-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
    start += [f"-{name}={port}" for name, port in ports.items()]
    return Server(start, url), {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": key["accessKey"],
        "AWS_SECRET_ACCESS_KEY": key["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
    }


def mlflow_server(folder):
    """MLflow on SQLite, passing artifacts through its own proxy, and its address."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    start = [sys.executable, "-m", "mlflow", "server", "--port", port, "--workers", 1]
    start += ["--backend-store-uri", f"sqlite:///{folder}/db"]
    start += ["--artifacts-destination", folder / "store"]
    return Server(start, f"{url}/health", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"), url
