import os
import subprocess
from dataclasses import dataclass
from secrets import token_hex

import boto3
import pytest

from pods import Pod, build
from postgres import postgres_server
from servers import Server, free_port, s3_server

BUCKET = "os2e"


@dataclass(repr=False)
class Services:
    environment: dict[str, str]  # what a task's pod gets
    bucket: str
    secrets: list[str]
    mlflow: Server
    s3: Server
    admin: tuple[str, str]  # MLflow's
    pod: Pod  # MLflow's


@pytest.fixture(scope="session")
def services(home, tmp_path_factory):
    """SeaweedFS, PostgreSQL, and MLflow as the development overlay starts it."""
    s3, aws = s3_server(tmp_path_factory.mktemp("s3"))
    port = free_port()
    tracking = {
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
        "MLFLOW_TRACKING_USERNAME": "os2e",
        "MLFLOW_TRACKING_PASSWORD": token_hex(16),
    }
    admin = {"password": token_hex(16), "signing-key": token_hex(32)}
    with s3, postgres_server() as database:
        boto3.client(
            "s3",
            aws["AWS_DEFAULT_REGION"],
            endpoint_url=aws["AWS_ENDPOINT_URL"],
            aws_access_key_id=aws["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=aws["AWS_SECRET_ACCESS_KEY"],
        ).create_bucket(Bucket=BUCKET)
        secrets = {
            "os2e-mlflow": tracking,
            "os2e-mlflow-admin": admin,
            "os2e-postgres": database,
            "os2e-s3": aws,
        }
        pod = Pod(build("dev"), "os2e-mlflow", secrets, tmp_path_factory.mktemp("mlflow"))
        command, variables = pod.process("task-user")
        subprocess.run(command, env={**os.environ, **variables}, check=True)
        command, variables = pod.process("mlflow", {5000: port})
        with Server(command, f"{tracking['MLFLOW_TRACKING_URI']}/health", **variables) as mlflow:
            yield Services(
                environment={**tracking, **aws},
                bucket=BUCKET,
                secrets=[
                    tracking["MLFLOW_TRACKING_PASSWORD"],
                    aws["AWS_SECRET_ACCESS_KEY"],
                    database["PGPASSWORD"],
                    *admin.values(),
                ],
                mlflow=mlflow,
                s3=s3,
                admin=("admin", admin["password"]),
                pod=pod,
            )
