"""SeaweedFS as the development overlay starts it."""

import subprocess
from secrets import token_hex

import boto3
import requests

from pods import Pod, build
from servers import Server, free_port


def test_it_makes_its_bucket_asks_for_the_key_and_keeps_its_files(tmp_path):
    key = {"AWS_ACCESS_KEY_ID": "os2e", "AWS_SECRET_ACCESS_KEY": token_hex(24)}
    pod = Pod(build("dev"), "os2e-s3", {"os2e-s3": key}, tmp_path)
    container = pod.containers["seaweedfs"]
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command, variables = pod.process("seaweedfs")
    command += [f"-{name}={port}" for name, port in ports.items()]
    master = {9333: f"{ports['master.port']}.{ports['master.port.grpc']}"}
    probe, _ = pod.process("seaweedfs", master, container["startupProbe"]["exec"]["command"])
    url = f"http://127.0.0.1:{ports['s3.port']}"
    server = Server(command, url + container["readinessProbe"]["httpGet"]["path"], **variables)
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=url, **{name.lower(): key[name] for name in key}
    )

    def started():
        return subprocess.run(probe, timeout=60).returncode == 0

    with server:
        assert not started()
        assert started()
        assert [bucket["Name"] for bucket in client.list_buckets()["Buckets"]] == ["os2e"]
        client.put_object(Bucket="os2e", Key="photo", Body=b"a parade")
        assert requests.get(f"{url}/os2e/photo", timeout=10).status_code == 403
    assert key["AWS_SECRET_ACCESS_KEY"] not in server.log()
    with server:
        assert started()
        assert client.get_object(Bucket="os2e", Key="photo")["Body"].read() == b"a parade"
