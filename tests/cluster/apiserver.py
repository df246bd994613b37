"""A real Kubernetes API server on loopback. It has no nodes, so it admits pods and runs none."""

import json
import os
import subprocess
from contextlib import contextmanager
from secrets import token_hex

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from servers import Server, free_port, program


class Cluster:
    def __init__(self, folder):
        self._environment = {
            **os.environ,
            "KUBECONFIG": str(folder / "kubeconfig"),
            "KUBECACHEDIR": str(folder / "cache"),
        }

    def run(self, *command, text=None, check=True):
        """Run a command whose kubectl reaches this cluster, as its administrator."""
        done = subprocess.run(
            command, input=text, env=self._environment, capture_output=True, text=True, timeout=120
        )
        assert not (check and done.returncode), done.stderr
        return done

    def kubectl(self, *arguments, **options):
        return self.run(program("kubectl"), *arguments, **options)


@contextmanager
def kubernetes_api(folder):
    port, token = free_port(), token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "accounts.key").write_bytes(key)
    address = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": address}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))

    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = [program("etcd"), f"--data-dir={folder}/etcd", f"--initial-cluster=default={peers}"]
    etcd += [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
    etcd += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    api = [
        program("kube-apiserver"),
        f"--etcd-servers={clients}",
        f"--cert-dir={folder}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        "--disable-admission-plugins=ServiceAccount",  # no controller makes the default account
        "--service-account-issuer=test",
        f"--service-account-key-file={folder}/accounts.key",
        f"--service-account-signing-key-file={folder}/accounts.key",
    ]
    cluster = Cluster(folder)

    def ready():
        return not cluster.kubectl("get", "--raw=/readyz", check=False).returncode

    with Server(etcd, f"{clients}/health"), Server(api, ready):
        yield cluster
